/* Having a program stop its lookups while this thread uses a GPU, or stores rows. */
#ifndef EMBQ_DEVICE_PAUSES_H
#define EMBQ_DEVICE_PAUSES_H

/* As embq_follow_options has them. A zeroed one does nothing. */
typedef struct embq_pauser {
  void *context;
  void (*pause)(void *context);
  void (*resume)(void *context);
} embq_pauser;

/* From now on, each outermost scope that this thread enters on a GPU lies within a pause. NULL ends
 * that. The thread is in no such scope. */
void embq_pause_for_gpus(const embq_pauser *pauser);

/* For scope.c. */
void embq_begin_gpu_use(void);
void embq_end_gpu_use(void);

#endif
