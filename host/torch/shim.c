#include "host/torch/shim.h"

#include "host/torch/cxx.h"
#include "host/torch/failure.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

torch_shim torch;

/* Python loads libtorch privately, so it is asked for by name. That also runs its constructors, if
 * ours came first. A program that links it statically has none, and NULL is RTLD_DEFAULT. */
static void *present(const char *soname) {
  return dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
}

static bool find(void *library, const char *name, void *function) {
  void *address = dlsym(library, name);
  memcpy(function, &address, sizeof address);
  return address;
}

static embq_status require(void *library, const char *name, void *function) {
  return find(library, name, function) ? EMBQ_OK
                                       : FAIL(EMBQ_ERROR_DEVICE,
                                              "the operators need libtorch 2.10 or later to be "
                                              "loaded first, and this process has no %s",
                                              name);
}

embq_status torch_load_shim(void) {
  void *library = present("libtorch_cpu.so");
  int32_t (*constant)(void);
#define LOAD_FUNCTION(name, parameters) TRY(require(library, #name, &torch.name));
#define LOAD_CONSTANT(name)                                                                        \
  TRY(require(library, "aoti_torch_" #name, &constant));                                           \
  torch.name = constant();
  TORCH_FUNCTIONS(LOAD_FUNCTION)
  TORCH_CONSTANTS(LOAD_CONSTANT)
  if (!find(library, "torch_delete_stable_ivalue", &torch.delete_box))
    torch.delete_box = torch_delete_box;
  (void)find(library, "torch_exception_get_what_without_backtrace", &torch.last_exception);
  return EMBQ_OK;
}

embq_status torch_status(int32_t result, const char *what) {
  return result == 0 ? EMBQ_OK
                     : FAIL(EMBQ_ERROR_DEVICE, "PyTorch cannot %s: %s", what,
                            torch.last_exception ? torch.last_exception() : "see its log");
}

embq_status torch_current_stream(embq_device device, void **stream) {
  typedef int32_t stream_getter(int32_t, void **);
  static _Atomic(stream_getter *) known;
  *stream = NULL;
  if (device.kind != EMBQ_DEVICE_CUDA)
    return EMBQ_OK;
  stream_getter *get = known;
  if (!get) {
    TRY(require(present("libtorch_cuda.so"), "aoti_torch_get_current_cuda_stream", &get));
    known = get;
  }
  return torch_status(get(device.index, stream), "give its current stream");
}
