#include "host/torch/failure.h"

#include "host/torch/cxx.h"
#include "host/torch/for_python.h"

#include <stdatomic.h>

enum { ABOUT_DTYPE = 1 };

static _Atomic(const embq_torch_python_errors *) python_errors;

void torch_set_dtype_error(const char *what, const char *found, const char *wanted) {
  plugin_set_error("%s has dtype %s, and must be %s", what, found, wanted);
  plugin_last_error()->kind = ABOUT_DTYPE;
}

const char *embq_torch_last_error(void) {
  return plugin_last_error()->text;
}

void embq_torch_raise_in_python(const embq_torch_python_errors *errors) {
  python_errors = errors;
}

void torch_throw_error(embq_status status) {
  const embq_torch_python_errors *python = python_errors;
  const plugin_error *error = plugin_last_error();
  if (!python || status > python->status_count)
    torch_throw(status, error->text);
  torch_throw_to_python(
      python->set_error,
      error->kind == ABOUT_DTYPE ? python->of_dtypes : python->by_status[status - 1], error->text);
}
