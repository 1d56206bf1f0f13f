/* Pooling the float formats. */
#define PANEL_FAMILY FLOAT_FAMILY
#include "host/cpu/vector/panel_kernels.h"

panel_table OF_SET(float_panels) = FAMILYS_KERNELS;
