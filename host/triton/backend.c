/* The functions that Triton calls. */
#include "host/triton/rounds.h"

#include <string.h>

typedef struct served_model {
  triton_settings settings;
  triton_health health;
  triton_metrics metrics;
  triton_tables tables;
  _Atomic int32_t instances_made;
  _Atomic bool has_stuck_thread;
} served_model;

static embq_status initialize(TRITONBACKEND_Backend *backend) {
  uint32_t major;
  uint32_t minor;
  TRY_TRITON(TRITONBACKEND_ApiVersion(&major, &minor));
  if (major != TRITON_API_MAJOR || minor < TRITON_API_MINOR)
    return FAIL_ARGUMENT("this Triton has backend API %u.%u, and embq needs %d.%d or a later %d.x",
                         major, minor, TRITON_API_MAJOR, TRITON_API_MINOR, TRITON_API_MAJOR);
  if (strverscmp(embq_version(), EMBQ_VERSION_TEXT) < 0)
    return FAIL_ARGUMENT(
        "this backend is of embq %s, but the server has already loaded embq %s for "
        "another model; export that again, and restart the server",
        EMBQ_VERSION_TEXT, embq_version());
  triton_families *families;
  TRY_CALLOC(families, 1);
  triton_log_if_failed(TRITONBACKEND_BackendSetState(backend, families));
  triton_artifact_kind kind;
  TRY_TRITON(TRITONBACKEND_BackendArtifacts(backend, &kind, &families->folder));
  return triton_families_create(families);
}

TRITONSERVER_Error *TRITONBACKEND_Initialize(TRITONBACKEND_Backend *backend) {
  return triton_error_of(initialize(backend));
}

static triton_families *families_of(TRITONBACKEND_Backend *backend) {
  void *state = NULL;
  triton_log_if_failed(TRITONBACKEND_BackendState(backend, &state));
  return state;
}

/* Triton calls each of the three that finalize also after its initializer has failed. */
TRITONSERVER_Error *TRITONBACKEND_Finalize(TRITONBACKEND_Backend *backend) {
  triton_families *families = families_of(backend);
  if (families)
    triton_families_free(families);
  free(families);
  return NULL;
}

static embq_status parse_config(TRITONSERVER_Message *message, json_t **config) {
  const char *text;
  size_t bytes;
  TRY_TRITON(TRITONSERVER_MessageSerializeToJson(message, &text, &bytes));
  json_error_t error;
  *config = json_loadb(text, bytes, 0, &error);
  return *config ? EMBQ_OK : FAIL_ARGUMENT("cannot read the model's configuration: %s", error.text);
}

static embq_status read_settings(triton_settings *settings, TRITONBACKEND_Model *handle) {
  triton_artifact_kind kind;
  const char *folder;
  TRY_TRITON(TRITONBACKEND_ModelRepository(handle, &kind, &folder));
  TRITONSERVER_Message *message;
  TRY_TRITON(TRITONBACKEND_ModelConfig(handle, 1, &message));
  json_t *config = NULL;
  embq_status status = parse_config(message, &config);
  triton_log_if_failed(TRITONSERVER_MessageDelete(message));
  if (status == EMBQ_OK)
    status = triton_settings_read(settings, config, folder);
  json_decref(config);
  return status;
}

static embq_status load_model(TRITONBACKEND_Model *handle) {
  served_model *model;
  TRY_CALLOC(model, 1);
  triton_log_if_failed(TRITONBACKEND_ModelSetState(handle, model));
  triton_health *health = &model->health;
  health->monitor = TRITON_MONITOR;
  model->tables = (triton_tables){&model->settings, &model->metrics, .health = health};
  TRITONBACKEND_Backend *backend;
  TRY_TRITON(TRITONBACKEND_ModelBackend(handle, &backend));
  TRY_TRITON(TRITONBACKEND_ModelServer(handle, &health->server));
  const char *name;
  TRY_TRITON(TRITONBACKEND_ModelName(handle, &name));
  health->name = strdup(name);
  if (!health->name)
    return FAIL_MEMORY();
  TRY_TRITON(TRITONBACKEND_ModelVersion(handle, &health->version));
  triton_enlist(health);
  TRY(read_settings(&model->settings, handle));
  if (model->settings.numbers[TRITON_THREADS] > 0)
    TRY_EMBQ(embq_set_num_threads((int32_t)model->settings.numbers[TRITON_THREADS]));
  TRY(triton_metrics_create(&model->metrics, families_of(backend), health->name, health->version,
                            &model->settings.features));
  return triton_tables_load(&model->tables);
}

TRITONSERVER_Error *TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model *model) {
  return triton_error_of(load_model(model));
}

static served_model *state_of_model(TRITONBACKEND_Model *handle) {
  void *state = NULL;
  triton_log_if_failed(TRITONBACKEND_ModelState(handle, &state));
  return state;
}

TRITONSERVER_Error *TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model *model) {
  served_model *state = state_of_model(model);
  if (!state)
    return NULL;
  triton_delist(&state->health);
  if (!triton_tables_free(&state->tables, state->has_stuck_thread))
    return NULL;
  triton_metrics_free(&state->metrics);
  if (!state->has_stuck_thread) {
    triton_settings_free(&state->settings);
    free(state->health.name);
    free(state);
  }
  return NULL;
}

static served_model *model_of(TRITONBACKEND_ModelInstance *instance) {
  TRITONBACKEND_Model *model = NULL;
  triton_log_if_failed(TRITONBACKEND_ModelInstanceModel(instance, &model));
  return state_of_model(model);
}

static triton_instance *state_of_instance(TRITONBACKEND_ModelInstance *handle) {
  void *state = NULL;
  triton_log_if_failed(TRITONBACKEND_ModelInstanceState(handle, &state));
  return state;
}

/* Following starts only now, since making a sharded lookup must not overlap a refresh. */
static embq_status create_instance(TRITONBACKEND_ModelInstance *handle) {
  served_model *model = model_of(handle);
  if (model->instances_made++ > 0 && model->settings.plan)
    return FAIL_ARGUMENT("a sharded model has one instance, which uses all its devices; set the "
                         "instance group's count to 1, and unload the model before you change it");
  (void)pthread_setname_np(pthread_self(), "embq-instance"); /* the batches' thread inherits it */
  triton_instance *instance;
  TRY_CALLOC(instance, 1);
  *instance = (triton_instance){handle, .tables = &model->tables};
  triton_log_if_failed(TRITONBACKEND_ModelInstanceSetState(handle, instance));
  TRY(triton_instance_create(instance));
  return triton_tables_follow(&model->tables);
}

TRITONSERVER_Error *TRITONBACKEND_ModelInstanceInitialize(TRITONBACKEND_ModelInstance *instance) {
  return triton_error_of(create_instance(instance));
}

TRITONSERVER_Error *TRITONBACKEND_ModelInstanceFinalize(TRITONBACKEND_ModelInstance *instance) {
  triton_instance *state = state_of_instance(instance);
  if (!state || triton_instance_free(state))
    free(state);
  else
    model_of(instance)->has_stuck_thread = true;
  return NULL;
}

TRITONSERVER_Error *TRITONBACKEND_ModelInstanceReady(TRITONBACKEND_ModelInstance *instance) {
  return triton_error_of(triton_check_health(&model_of(instance)->health));
}

TRITONSERVER_Error *TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance *instance,
                                                       TRITONBACKEND_Request **requests,
                                                       uint32_t count) {
  triton_instance *state = state_of_instance(instance);
  const int64_t most = state->tables->settings->max_requests;
  for (int64_t first = 0; first < count; first += most)
    triton_serve_batch(state, requests + first, count - first < most ? count - first : most);
  return NULL;
}
