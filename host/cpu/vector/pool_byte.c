/* Pooling 8-bit codes. */
#define PANEL_FAMILY BYTE_FAMILY
#include "host/cpu/vector/panel_kernels.h"

panel_table OF_SET(byte_panels) = FAMILYS_KERNELS;
