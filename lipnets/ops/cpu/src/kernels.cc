// Compiled once per instruction set, with LIPNETS_KERNELS naming the table that it defines.
#include "lp_backward.h"
#include "sparse_lp.h"

namespace lipnets {

const Kernels LIPNETS_KERNELS = {
    count_tiles,
    {lp_saved_words, lp_forward, lp_backward, sort_forward, sort_backward, sort_bounds},
    {sparse_lp_saved_words, sparse_lp_forward, sparse_lp_backward, sparse_sort_forward, sparse_sort_backward,
     sparse_sort_bounds}};

}  // namespace lipnets
