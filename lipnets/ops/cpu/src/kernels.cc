// Compiled once per instruction set, with LIPNETS_KERNELS naming the table that it defines.
#include "lp_backward.h"

namespace lipnets {

const Kernels LIPNETS_KERNELS = {count_tiles,  lp_forward,    lp_backward,
                                 sort_forward, sort_backward, sort_bounds};

}  // namespace lipnets
