/* Chooses the kernels for the CPU that the program finds itself on. */
#include "host/base/error.h"
#include "host/base/sizes.h"
#include "host/cpu/kernels.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#if defined(EMBQ_HAS_AVX_KERNELS)
#include <cpuid.h>
#endif

static const embq_cpu_kernels *selected;
static char refusal[160];

typedef struct candidate {
  const char *name;
  const embq_cpu_kernels *kernels; /* NULL if this CPU cannot run them */
} candidate;

static void find_vector_kernels(candidate *avx2, candidate *avx512) {
#if defined(EMBQ_HAS_AVX_KERNELS)
  __builtin_cpu_init();
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (!has_f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return;
  avx2->kernels = &embq_avx2_kernels;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    avx512->kernels = &embq_avx512_kernels;
#else
  (void)avx2;
  (void)avx512;
#endif
}

static void select_once(void) {
  candidate best_first[] = {{"avx512", NULL}, {"avx2", NULL}, {"scalar", &embq_reference_kernels}};
  find_vector_kernels(&best_first[1], &best_first[0]);
  const char *forced = getenv("EMBQ_CPU");
  for (int index = 0; index < EMBQ_COUNT_OF(best_first); index++) {
    const candidate *next = &best_first[index];
    if (forced && *forced ? strcasecmp(forced, next->name) != 0 : !next->kernels)
      continue;
    selected = next->kernels;
    if (!selected)
      (void)snprintf(refusal, sizeof refusal, "EMBQ_CPU is %s, which this CPU lacks", next->name);
    return;
  }
  (void)snprintf(refusal, sizeof refusal, "EMBQ_CPU is '%.64s'; choose scalar, avx2 or avx512",
                 forced);
}

embq_status embq_cpu_select_kernels(const embq_cpu_kernels **kernels) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, select_once);
  *kernels = selected;
  return selected ? EMBQ_OK : EMBQ_FAIL(EMBQ_ERROR_DEVICE, "%s", refusal);
}
