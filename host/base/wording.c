#include "host/base/wording.h"

#include "embq/caller.h"
#include "host/base/error.h"

static _Atomic embq_wording chosen;

embq_status embq_set_wording(embq_wording wording) {
  if ((unsigned)wording > EMBQ_WORDING_PYTHON)
    return EMBQ_FAIL_ARGUMENT("%d is not an embq_wording", (int)wording);
  chosen = wording;
  return EMBQ_OK;
}

const char *embq_worded(const char *for_c, const char *for_command, const char *for_python) {
  const char *const texts[] = {[EMBQ_WORDING_C] = for_c,
                               [EMBQ_WORDING_COMMAND] = for_command,
                               [EMBQ_WORDING_PYTHON] = for_python};
  return texts[chosen];
}
