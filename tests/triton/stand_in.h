/* A stand-in for Triton, which can do what the real one cannot on a host with no GPU: hand over
 * GPU buffers, and choose a batch. tests/python/test_serving.py runs the real one. */
#ifndef EMBQ_TESTS_TRITON_STAND_IN_H
#define EMBQ_TESTS_TRITON_STAND_IN_H

#include "host/triton/parameters.h"
#include "host/triton/triton_api.h"
#include "tests/support/target.h"

enum { MOST_OUTPUTS = 5, MOST_PIECES = 3, MOST_INSTANCES = 2, TEXT_BYTES = 4096 };

struct TRITONBACKEND_Input {
  const char *name; /* NULL if it is not given */
  triton_dtype dtype;
  int64_t shape[2];
  embq_view bytes;
  uint32_t pieces; /* they may end within an element */
};

struct TRITONBACKEND_Output {
  char name[32];
  int64_t shape[3];
  embq_view bytes;
  TRITONBACKEND_Request *request;
};

/* It is its own response too. */
struct TRITONBACKEND_Request {
  TRITONBACKEND_Input inputs[TRITON_INPUTS];
  const char *const *wanted; /* the outputs; it ends with NULL */
  embq_device output_device; /* unset: whichever the backend prefers */
  int64_t version;           /* from here on the response's, but for the last */
  TRITONBACKEND_Output outputs[MOST_OUTPUTS];
  int output_count;
  int code; /* 0 if it succeeded */
  bool has_response;
  bool is_answered;
  bool is_released;
  bool is_counted;
  char error[TEXT_BYTES];
  bool lacks_output_memory;
};

typedef enum triton_kind { ASKS_THE_BACKEND, UNLOADS_MODELS, ONLY_STOPS } triton_kind;

typedef struct fake_triton {
  triton_kind kind;
  _Atomic int64_t lookups; /* by the batch statistics */
  _Atomic int64_t errors_logged;
  _Atomic int unloads;
  _Atomic int stops;
  _Atomic int questions;    /* of whether the model is ready */
  char failure[TEXT_BYTES]; /* of the last load */
} fake_triton;

extern fake_triton triton;

/* `parameters` has keys and values in turn, and ends with NULL. If it fails, nothing is loaded. */
bool load_model(const char *const *parameters, int instances);

/* It asserts that the backend holds nothing of Triton's. */
void unload_model(void);

/* It asserts that each request is answered, counted and released once. */
void execute(int instance, TRITONBACKEND_Request *requests, int count);

bool model_is_ready(void);

/* `label` is the value of its last label, if it has one of its own, or NULL. */
double metric(const char *name, const char *label);

/* The errors so far, as a temporary. */
char *error_log(void);

/* It copies the data to `device`. */
void give_input(TRITONBACKEND_Request *request, int input, const void *data, int64_t length,
                embq_device device, uint32_t pieces);

/* The caller frees the copy. NULL if the response has no such output. */
void *output_of(const TRITONBACKEND_Request *request, const char *name, const int64_t **shape);

void free_request(TRITONBACKEND_Request *request);

#endif
