#include "host/torch/failure.h"

#include "host/torch/cxx.h"
#include "host/torch/for_python.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

static _Thread_local char message[2048];
static _Thread_local bool is_about_dtype;
static _Atomic(const embq_torch_python_errors *) python_errors;

void torch_set_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  is_about_dtype = false;
}

void torch_set_dtype_error(const char *what, const char *found, const char *wanted) {
  torch_set_error("%s has dtype %s, and must be %s", what, found, wanted);
  is_about_dtype = true;
}

embq_status torch_adopt_error(embq_status status) {
  if (status != EMBQ_OK)
    torch_set_error("%s", embq_last_error());
  return status;
}

const char *embq_torch_last_error(void) {
  return message;
}

void embq_torch_raise_in_python(const embq_torch_python_errors *errors) {
  python_errors = errors;
}

void torch_throw_error(embq_status status) {
  const embq_torch_python_errors *python = python_errors;
  if (!python || status > python->status_count)
    torch_throw(status, message);
  torch_throw_to_python(python->set_error,
                        is_about_dtype ? python->of_dtypes : python->by_status[status - 1],
                        message);
}
