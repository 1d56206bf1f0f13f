#include "embq/status.h"

const char *embq_version(void) {
  return EMBQ_VERSION_TEXT;
}
