#include "host/torch/cxx.h"

#include <stdexcept>

// PyTorch's bindings catch this class of pybind11's by its name, and let it set Python's error. Any
// other catcher sees a std::runtime_error.
namespace pybind11 {
class builtin_exception : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
  virtual void set_error() const = 0;
};
} // namespace pybind11

namespace {

class PythonError : public pybind11::builtin_exception {
public:
  PythonError(void (*setter)(void *, const char *), void *kind, const char *message)
      : builtin_exception(message), setter_(setter), kind_(kind) {}

  void set_error() const override { setter_(kind_, what()); }

private:
  void (*setter_)(void *, const char *);
  void *kind_;
};

} // namespace

void torch_throw(embq_status status, const char *message) {
  if (status == EMBQ_ERROR_INDEX)
    throw std::out_of_range(message);
  if (status == EMBQ_ERROR_ARGUMENT || status == EMBQ_ERROR_VALUE)
    throw std::invalid_argument(message);
  throw std::runtime_error(message);
}

void torch_throw_to_python(void (*set_error)(void *, const char *), void *kind,
                           const char *message) {
  throw PythonError(set_error, kind, message);
}

int32_t torch_delete_box(uint64_t *box) { // NOLINT(readability-non-const-parameter): PyTorch's type
  delete box;
  return 0;
}
