/* Pooling the trellis formats. */
#define PANEL_FAMILY TRELLIS_FAMILY
#include "host/cpu/vector/panel_kernels.h"

panel_table OF_SET(trellis_panels) = FAMILYS_KERNELS;
