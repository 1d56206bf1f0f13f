/* Whether a model still works, and telling Triton when it does not. */
#ifndef EMBQ_TRITON_HEALTH_H
#define EMBQ_TRITON_HEALTH_H

#include "host/triton/monitor.h"
#include "host/triton/reporting.h"

typedef struct triton_health {
  triton_monitor monitor;
  TRITONSERVER_Server *server;
  char *name;
  uint64_t version; /* Triton's, of the model */
  bool has_failed;
  plugin_error failure;
  int64_t next_withdrawal_ns;
  struct triton_health *earlier;
} triton_health;

/* These keep the list of loaded models. The first needs the name and the version. */
void triton_enlist(triton_health *health);
void triton_delist(const triton_health *health);

/* It gives EMBQ_ERROR_PEER, with the first cause, once the model has failed. */
embq_status triton_check_health(triton_health *health);

/* Makes the model unready for good, with the thread's message as the cause. Call it again
 * for a request that still arrives: Triton does not heed a model that fails while any is loading.
 */
void triton_fail_model(triton_health *health);

#endif
