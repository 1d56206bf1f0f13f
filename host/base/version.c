#include "embq/status.h"

#define QUOTE(number) #number
#define DOTTED(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *embq_version(void) {
  return DOTTED(EMBQ_VERSION_MAJOR, EMBQ_VERSION_MINOR, EMBQ_VERSION_PATCH);
}
