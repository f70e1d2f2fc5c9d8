"""Classifiers of images and plain feature arrays: training, examining, compressing and exporting them."""
