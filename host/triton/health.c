#include "host/triton/health.h"

#include <string.h>

static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static triton_health *latest;

void triton_enlist(triton_health *health) {
  pthread_mutex_lock(&listing);
  health->earlier = latest;
  latest = health;
  pthread_mutex_unlock(&listing);
}

void triton_delist(const triton_health *health) {
  pthread_mutex_lock(&listing);
  triton_health **link = &latest;
  while (*link && *link != health)
    link = &(*link)->earlier;
  if (*link)
    *link = health->earlier;
  pthread_mutex_unlock(&listing);
}

/* After a reload the old model lives until its requests end, but its name means the new one. */
static bool has_successor(const triton_health *health) {
  pthread_mutex_lock(&listing);
  const triton_health *model = latest;
  while (model && (model->version != health->version || strcmp(model->name, health->name) != 0))
    model = model->earlier;
  pthread_mutex_unlock(&listing);
  return model != health;
}

embq_status triton_check_health(triton_health *health) {
  triton_lock(&health->monitor);
  const embq_status status =
      health->has_failed ? FAIL(EMBQ_ERROR_PEER, "the model has failed: %s", health->failure.text)
                         : EMBQ_OK;
  triton_unlock(&health->monitor);
  return status;
}

/* It is a copy, since withdrawing frees the model. */
typedef struct withdrawal {
  TRITONSERVER_Server *server;
  int64_t version;
  char name[];
} withdrawal;

/* A Triton that asks TRITONBACKEND_ModelInstanceReady needs nothing more. An older one can unload
 * a model only under explicit model control, and otherwise can only stop as a whole. */
static void *withdraw(void *argument) {
  withdrawal *model = argument;
  bool is_ready = false;
  (void)triton_adopt_error(
      TRITONSERVER_ServerModelIsReady(model->server, model->name, model->version, &is_ready));
  if (is_ready &&
      triton_adopt_error(TRITONSERVER_ServerUnloadModel(model->server, model->name)) != EMBQ_OK) {
    triton_log(TRITON_ERROR,
               "this Triton cannot make one model unready, so the whole server stops serving");
    triton_log_if_failed(TRITONSERVER_ServerStop(model->server));
  }
  free(model);
  return NULL;
}

/* Triton waits for the requests in flight, so this cannot be done on their thread. */
static bool start_withdrawing(const triton_health *health) {
  const size_t name_bytes = strlen(health->name) + 1;
  withdrawal *model = malloc(sizeof *model + name_bytes);
  if (!model)
    return false;
  *model = (withdrawal){health->server, (int64_t)health->version};
  memcpy(model->name, health->name, name_bytes);
  pthread_t thread;
  if (pthread_create(&thread, NULL, withdraw, model) == 0)
    return pthread_detach(thread) == 0;
  free(model);
  return false;
}

void triton_fail_model(triton_health *health) {
  triton_lock(&health->monitor);
  const bool is_first = !health->has_failed;
  if (is_first)
    health->failure = *plugin_last_error();
  health->has_failed = true;
  const bool withdraws = triton_now_ns() >= health->next_withdrawal_ns;
  if (withdraws)
    health->next_withdrawal_ns = triton_now_ns() + TRITON_SECOND_NS;
  triton_unlock(&health->monitor);
  if (is_first)
    triton_log(TRITON_ERROR, "model '%s' has failed, and serves no more: %s", health->name,
               health->failure.text);
  if (withdraws && !has_successor(health) && !start_withdrawing(health))
    triton_log(TRITON_ERROR, "model '%s' may still seem ready: there is no memory for a thread",
               health->name);
}
