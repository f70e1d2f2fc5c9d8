"""Classification of whole graphs: the stored classifier, new graphs, the certificate and RL-S2V."""
