#include "tests/triton/stand_in.h"

#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_METRICS = 32, MAX_BATCH_SIZE = 16 };

struct TRITONSERVER_Error {
  triton_code code;
  char message[TEXT_BYTES];
};

struct TRITONSERVER_MetricFamily {
  const char *name;
};

struct TRITONSERVER_Metric {
  const char *name;
  char label[64];
  double value;
};

struct TRITONBACKEND_ModelInstance {
  void *state;
};

fake_triton triton;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int64_t objects; /* that the backend has yet to delete */
static void *backend_state;
static void *model_state;
static TRITONBACKEND_ModelInstance instances_made[MOST_INSTANCES];
static int instance_count;
static char *config_text;
static TRITONSERVER_Metric metrics[MOST_METRICS];
static int metric_count;
static char logged[4 * TEXT_BYTES];

static void *new_object(size_t bytes) {
  objects++;
  return calloc(1, bytes);
}

static TRITONSERVER_Error *delete_object(void *object) {
  objects--;
  free(object);
  return NULL;
}

TRITONSERVER_Error *TRITONSERVER_ErrorNew(triton_code code, const char *message) {
  TRITONSERVER_Error *error = new_object(sizeof *error);
  error->code = code;
  (void)snprintf(error->message, sizeof error->message, "%s", message);
  return error;
}

void TRITONSERVER_ErrorDelete(TRITONSERVER_Error *error) {
  (void)delete_object(error);
}

const char *TRITONSERVER_ErrorMessage(TRITONSERVER_Error *error) {
  return error->message;
}

TRITONSERVER_Error *TRITONSERVER_LogMessage(triton_log_level level, const char *file, int line,
                                            const char *message) {
  (void)file, (void)line;
  pthread_mutex_lock(&lock);
  if (level == TRITON_ERROR)
    (void)snprintf(logged + strlen(logged), sizeof logged - strlen(logged), "%s\n", message);
  pthread_mutex_unlock(&lock);
  triton.errors_logged += level == TRITON_ERROR;
  return NULL;
}

char *error_log(void) {
  pthread_mutex_lock(&lock);
  char *text = text_of("%s", logged);
  pthread_mutex_unlock(&lock);
  return text;
}

TRITONSERVER_Parameter *TRITONSERVER_ParameterNew(const char *name, triton_parameter_kind kind,
                                                  const void *value) {
  (void)name, (void)kind;
  return memcpy(new_object(strlen(value) + 1), value, strlen(value) + 1);
}

void TRITONSERVER_ParameterDelete(TRITONSERVER_Parameter *parameter) {
  (void)delete_object(parameter);
}

TRITONSERVER_Error *TRITONSERVER_MetricFamilyNew(TRITONSERVER_MetricFamily **family,
                                                 triton_metric_kind kind, const char *name,
                                                 const char *help) {
  (void)kind, (void)help;
  *family = new_object(sizeof **family);
  (*family)->name = name;
  return NULL;
}

TRITONSERVER_Error *TRITONSERVER_MetricFamilyDelete(TRITONSERVER_MetricFamily *family) {
  cr_assert(metric_count == 0, "a family must outlive its metrics");
  return delete_object(family);
}

TRITONSERVER_Error *TRITONSERVER_MetricNew(TRITONSERVER_Metric **metric,
                                           TRITONSERVER_MetricFamily *family,
                                           const TRITONSERVER_Parameter **labels, uint64_t count) {
  cr_assert(metric_count < MOST_METRICS);
  *metric = &metrics[metric_count++];
  **metric = (TRITONSERVER_Metric){.name = family->name};
  (void)snprintf((*metric)->label, sizeof(*metric)->label, "%s",
                 count > 3 ? (const char *)labels[3] : "");
  return NULL;
}

TRITONSERVER_Error *TRITONSERVER_MetricDelete(TRITONSERVER_Metric *metric) {
  metric->name = NULL;
  metric_count--;
  return NULL;
}

static TRITONSERVER_Error *change_metric(TRITONSERVER_Metric *metric, bool adds, double value) {
  pthread_mutex_lock(&lock);
  metric->value = (adds ? metric->value : 0) + value;
  pthread_mutex_unlock(&lock);
  return NULL;
}

TRITONSERVER_Error *TRITONSERVER_MetricIncrement(TRITONSERVER_Metric *metric, double value) {
  return change_metric(metric, true, value);
}

TRITONSERVER_Error *TRITONSERVER_MetricSet(TRITONSERVER_Metric *metric, double value) {
  return change_metric(metric, false, value);
}

double metric(const char *name, const char *label) {
  double sum = 0;
  bool is_found = false;
  pthread_mutex_lock(&lock);
  for (const TRITONSERVER_Metric *next = metrics; next < metrics + metric_count; next++) {
    const bool matches =
        strcmp(next->name, name) == 0 && (!label || strcmp(next->label, label) == 0);
    sum += matches ? next->value : 0;
    is_found |= matches;
  }
  pthread_mutex_unlock(&lock);
  cr_assert(is_found, "there is no metric %s", name);
  return sum;
}

static bool succeeds(TRITONSERVER_Error *error, char *message) {
  if (error && message)
    memcpy(message, error->message, TEXT_BYTES);
  const bool is_absent = !error;
  if (error)
    TRITONSERVER_ErrorDelete(error);
  return is_absent;
}

bool model_is_ready(void) {
  return triton.kind == ASKS_THE_BACKEND
             ? succeeds(TRITONBACKEND_ModelInstanceReady(instances_made), NULL)
             : triton.unloads + triton.stops == 0;
}

TRITONSERVER_Error *TRITONSERVER_ServerModelIsReady(TRITONSERVER_Server *server, const char *name,
                                                    int64_t version, bool *is_ready) {
  (void)server;
  *is_ready = strcmp(name, "embq") == 0 && version == 1 && model_is_ready();
  triton.questions++;
  return NULL;
}

TRITONSERVER_Error *TRITONSERVER_ServerUnloadModel(TRITONSERVER_Server *server, const char *name) {
  (void)server, (void)name;
  triton.unloads += triton.kind != ONLY_STOPS;
  return triton.kind == ONLY_STOPS ? TRITONSERVER_ErrorNew(TRITON_UNAVAILABLE, "no model control")
                                   : NULL;
}

TRITONSERVER_Error *TRITONSERVER_ServerStop(TRITONSERVER_Server *server) {
  (void)server;
  triton.stops++;
  return NULL;
}

typedef TRITONSERVER_Error *outcome;

/* Defines a function of Triton's that has only to get or set something. */
#define JUST(name, first, parameters, ...)                                                         \
  outcome name parameters {                                                                        \
    (void)(first);                                                                                 \
    __VA_ARGS__;                                                                                   \
    return NULL;                                                                                   \
  }

// clang-format off
JUST(TRITONBACKEND_ApiVersion, major, (uint32_t *major, uint32_t *minor), *major = 1, *minor = 19)
JUST(TRITONBACKEND_BackendArtifacts, backend, (TRITONBACKEND_Backend *backend, triton_artifact_kind *kind, const char **folder),
     *kind = TRITON_FILESYSTEM, *folder = ".")
JUST(TRITONBACKEND_BackendState, backend, (TRITONBACKEND_Backend *backend, void **state), *state = backend_state)
JUST(TRITONBACKEND_BackendSetState, backend, (TRITONBACKEND_Backend *backend, void *state), backend_state = state)
JUST(TRITONBACKEND_ModelBackend, model, (TRITONBACKEND_Model *model, TRITONBACKEND_Backend **backend), *backend = NULL)
JUST(TRITONBACKEND_ModelName, model, (TRITONBACKEND_Model *model, const char **name), *name = "embq")
JUST(TRITONBACKEND_ModelVersion, model, (TRITONBACKEND_Model *model, uint64_t *version), *version = 1)
JUST(TRITONBACKEND_ModelServer, model, (TRITONBACKEND_Model *model, TRITONSERVER_Server **server), *server = NULL)
JUST(TRITONBACKEND_ModelState, model, (TRITONBACKEND_Model *model, void **state), *state = model_state)
JUST(TRITONBACKEND_ModelSetState, model, (TRITONBACKEND_Model *model, void *state), model_state = state)
JUST(TRITONBACKEND_ModelRepository, model, (TRITONBACKEND_Model *model, triton_artifact_kind *kind, const char **folder),
     *kind = TRITON_FILESYSTEM, *folder = ".")
JUST(TRITONBACKEND_ModelConfig, model, (TRITONBACKEND_Model *model, uint32_t config_version, TRITONSERVER_Message **config),
     cr_assert(config_version == 1); *config = new_object(1))
JUST(TRITONSERVER_MessageSerializeToJson, message, (TRITONSERVER_Message *message, const char **text, size_t *bytes),
     *text = config_text, *bytes = strlen(config_text))
JUST(TRITONSERVER_MessageDelete, message, (TRITONSERVER_Message *message), delete_object(message))
JUST(TRITONBACKEND_ModelInstanceModel, instance, (TRITONBACKEND_ModelInstance *instance, TRITONBACKEND_Model **model), *model = NULL)
JUST(TRITONBACKEND_ModelInstanceState, instance, (TRITONBACKEND_ModelInstance *instance, void **state), *state = instance->state)
JUST(TRITONBACKEND_ModelInstanceSetState, instance, (TRITONBACKEND_ModelInstance *instance, void *state), instance->state = state)
JUST(TRITONBACKEND_RequestOutputName, request, (TRITONBACKEND_Request *request, uint32_t index, const char **name),
     *name = request->wanted[index])
// clang-format on

static char *config_of(const char *const *parameters) {
  json_t *members = json_object();
  for (; *parameters; parameters += 2)
    if (parameters[1])
      json_object_set_new(members, parameters[0], json_pack("{ss}", "string_value", parameters[1]));
  json_t *config = json_pack("{siso}", "max_batch_size", MAX_BATCH_SIZE, "parameters", members);
  char *text = json_dumps(config, 0);
  json_decref(config);
  return text;
}

bool load_model(const char *const *parameters, int instances) {
  config_text = config_of(parameters);
  bool is_loaded = succeeds(TRITONBACKEND_Initialize(NULL), triton.failure) &&
                   succeeds(TRITONBACKEND_ModelInitialize(NULL), triton.failure);
  while (is_loaded && instance_count < instances) {
    instances_made[instance_count].state = NULL;
    is_loaded = succeeds(TRITONBACKEND_ModelInstanceInitialize(&instances_made[instance_count++]),
                         triton.failure);
  }
  free(config_text);
  if (!is_loaded)
    unload_model();
  return is_loaded;
}

void unload_model(void) {
  while (instance_count > 0)
    cr_assert_null(TRITONBACKEND_ModelInstanceFinalize(&instances_made[--instance_count]));
  cr_assert_null(TRITONBACKEND_ModelFinalize(NULL));
  cr_assert_null(TRITONBACKEND_Finalize(NULL));
  model_state = backend_state = NULL;
  cr_assert(objects == 0 && metric_count == 0);
}

static void check_times(uint64_t start, uint64_t compute_start, uint64_t compute_end,
                        uint64_t end) {
  cr_assert(0 < start && start <= compute_start && compute_start <= compute_end &&
            compute_end <= end);
}

TRITONSERVER_Error *TRITONBACKEND_ModelInstanceReportStatistics(
    TRITONBACKEND_ModelInstance *instance, TRITONBACKEND_Request *request, bool succeeded,
    uint64_t start_ns, uint64_t compute_start_ns, uint64_t compute_end_ns, uint64_t end_ns) {
  (void)instance, (void)succeeded;
  check_times(start_ns, compute_start_ns, compute_end_ns, end_ns);
  cr_assert(!request->is_counted && !request->is_released);
  request->is_counted = true;
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_ModelInstanceReportBatchStatistics(
    TRITONBACKEND_ModelInstance *instance, uint64_t batch_size, uint64_t start_ns,
    uint64_t compute_start_ns, uint64_t compute_end_ns, uint64_t end_ns) {
  (void)instance;
  check_times(start_ns, compute_start_ns, compute_end_ns, end_ns);
  triton.lookups += batch_size > 0;
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_RequestInputCount(TRITONBACKEND_Request *request,
                                                    uint32_t *count) {
  *count = 0;
  for (int input = 0; input < TRITON_INPUTS; input++)
    *count += request->inputs[input].name != NULL;
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_RequestInputByIndex(TRITONBACKEND_Request *request,
                                                      uint32_t index, TRITONBACKEND_Input **input) {
  cr_assert(!request->is_released);
  for (*input = request->inputs; !(*input)->name || index-- > 0;)
    ++*input;
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_RequestOutputCount(TRITONBACKEND_Request *request,
                                                     uint32_t *count) {
  for (*count = 0; request->wanted[*count];)
    ++*count;
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_RequestRelease(TRITONBACKEND_Request *request, uint32_t flags) {
  cr_assert(flags == TRITON_RELEASE_ALL && !request->is_released);
  request->is_released = true;
  for (int input = 0; input < TRITON_INPUTS; input++) /* so that a sanitizer sees any later use */
    embq_memory_free(request->inputs[input].bytes.data, request->inputs[input].bytes.device);
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_InputProperties(TRITONBACKEND_Input *input, const char **name,
                                                  triton_dtype *dtype, const int64_t **shape,
                                                  uint32_t *rank, uint64_t *bytes,
                                                  uint32_t *buffer_count) {
  *name = input->name;
  *dtype = input->dtype;
  *shape = input->shape;
  *rank = 2;
  *bytes = (uint64_t)input->bytes.rows;
  *buffer_count = input->pieces;
  return NULL;
}

static void describe_memory(embq_device device, triton_memory *memory, int64_t *index) {
  *memory = device.kind == EMBQ_DEVICE_CUDA ? TRITON_GPU : TRITON_PINNED;
  *index = device.index;
}

TRITONSERVER_Error *TRITONBACKEND_InputBuffer(TRITONBACKEND_Input *input, uint32_t index,
                                              const void **data, uint64_t *bytes,
                                              triton_memory *memory, int64_t *memory_index) {
  cr_assert(index < input->pieces);
  const int64_t start = input->bytes.rows * index / input->pieces;
  *data = (const char *)input->bytes.data + start;
  *bytes = (uint64_t)(input->bytes.rows * (index + 1) / input->pieces - start);
  describe_memory(input->bytes.device, memory, memory_index);
  return NULL;
}

static TRITONBACKEND_Request *request_of(TRITONBACKEND_Response *response) {
  TRITONBACKEND_Request *request = (TRITONBACKEND_Request *)response;
  cr_assert(!request->is_answered);
  return request;
}

TRITONSERVER_Error *TRITONBACKEND_ResponseNew(TRITONBACKEND_Response **response,
                                              TRITONBACKEND_Request *request) {
  cr_assert(!request->has_response && !request->is_released);
  request->has_response = true;
  *response = (TRITONBACKEND_Response *)request;
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_ResponseSetIntParameter(TRITONBACKEND_Response *response,
                                                          const char *name, int64_t value) {
  cr_assert_str_eq(name, "checkpoint_version");
  request_of(response)->version = value;
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_ResponseOutput(TRITONBACKEND_Response *response,
                                                 TRITONBACKEND_Output **output, const char *name,
                                                 triton_dtype dtype, const int64_t *shape,
                                                 uint32_t rank) {
  TRITONBACKEND_Request *request = request_of(response);
  cr_assert(request->output_count < MOST_OUTPUTS && rank <= 3);
  *output = &request->outputs[request->output_count++];
  **output = (TRITONBACKEND_Output){.shape = {1, 1, 1}, .request = request};
  (void)snprintf((*output)->name, sizeof(*output)->name, "%s", name);
  memcpy((*output)->shape, shape, rank * sizeof *shape);
  (*output)->bytes.rows =
      shape[0] * shape[1] * (*output)->shape[2] * (dtype == TRITON_FP32 ? 4 : 8);
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_OutputBuffer(TRITONBACKEND_Output *output, void **data,
                                               uint64_t bytes, triton_memory *memory,
                                               int64_t *memory_index) {
  if (output->request->lacks_output_memory)
    return TRITONSERVER_ErrorNew(TRITON_INTERNAL, "the shared memory is too small");
  cr_assert((int64_t)bytes == output->bytes.rows);
  embq_device device = output->request->output_device;
  if (device.kind == EMBQ_DEVICE_UNSET)
    device = *memory == TRITON_GPU ? embq_cuda((int32_t)*memory_index) : embq_cpu();
  OK(embq_memory_alloc(data, device, bytes));
  output->bytes = embq_vector(*data, EMBQ_DTYPE_U8, (int64_t)bytes, device);
  describe_memory(device, memory, memory_index);
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_ResponseSend(TRITONBACKEND_Response *response, uint32_t flags,
                                               TRITONSERVER_Error *error) {
  TRITONBACKEND_Request *request = request_of(response);
  cr_assert(flags == TRITON_RESPONSE_FINAL);
  request->is_answered = true;
  request->code = error ? (int)error->code : 0;
  (void)snprintf(request->error, sizeof request->error, "%s", error ? error->message : "");
  return NULL;
}

void execute(int instance, TRITONBACKEND_Request *requests, int count) {
  TRITONBACKEND_Request **handles = calloc((size_t)count, sizeof(TRITONBACKEND_Request *));
  for (int index = 0; index < count; index++)
    handles[index] = &requests[index];
  cr_assert_null(
      TRITONBACKEND_ModelInstanceExecute(&instances_made[instance], handles, (uint32_t)count));
  free(handles);
  for (int index = 0; index < count; index++)
    cr_assert(requests[index].is_answered && requests[index].is_counted &&
              requests[index].is_released);
}

void give_input(TRITONBACKEND_Request *request, int input, const void *data, int64_t length,
                embq_device device, uint32_t pieces) {
  const bool is_float = input == TRITON_WEIGHTS;
  const embq_view given = embq_vector(data, EMBQ_DTYPE_U8, length * (is_float ? 4 : 8), embq_cpu());
  TRITONBACKEND_Input *made = &request->inputs[input];
  embq_memory_free(made->bytes.data, made->bytes.device);
  *made = (TRITONBACKEND_Input){triton_input_names[input],
                                is_float ? TRITON_FP32 : TRITON_INT64,
                                {1, length},
                                embq_vector(NULL, EMBQ_DTYPE_U8, given.rows, device),
                                length > 0 ? pieces : 0};
  OK(embq_memory_alloc(&made->bytes.data, device, (size_t)given.rows));
  OK(embq_copy(&given, &made->bytes, NULL));
}

void *output_of(const TRITONBACKEND_Request *request, const char *name, const int64_t **shape) {
  for (const TRITONBACKEND_Output *output = request->outputs;
       output < request->outputs + request->output_count; output++) {
    if (strcmp(output->name, name) != 0)
      continue;
    const embq_view copy = embq_vector(malloc((size_t)output->bytes.rows + 1), EMBQ_DTYPE_U8,
                                       output->bytes.rows, embq_cpu());
    OK(embq_copy(&output->bytes, &copy, NULL));
    *shape = output->shape;
    return copy.data;
  }
  return NULL;
}

void free_request(TRITONBACKEND_Request *request) {
  for (int index = 0; index < request->output_count; index++)
    embq_memory_free(request->outputs[index].bytes.data, request->outputs[index].bytes.device);
}
