/* Pooling codes of under 8 bits. */
#define PANEL_FAMILY PACKED_FAMILY
#include "host/cpu/vector/panel_kernels.h"

panel_table OF_SET(packed_panels) = FAMILYS_KERNELS;
