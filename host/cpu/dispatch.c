/* Chooses the kernels for the CPU that the program finds itself on. */
#include "host/base/error.h"
#include "host/base/sizes.h"
#include "host/cpu/kernels.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

static const embq_cpu_kernels *selected;
static char refusal[160];

typedef struct candidate {
  const char *name;
  const embq_cpu_kernels *kernels; /* NULL if this build leaves them out */
  bool can_run;
} candidate;

static void examine_x86(candidate *avx2, candidate *avx512) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  avx2->can_run = has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  avx512->can_run = avx2->can_run && __builtin_cpu_supports("avx512f") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl");
#else
  avx2->can_run = avx512->can_run = false;
#endif
}

static void select_once(void) {
  candidate best_first[] = {{.name = "avx512"},
                            {.name = "avx2"},
                            {.name = "neon"},
                            {"scalar", &embq_reference_kernels, true}};
#if defined(EMBQ_HAS_AVX512)
  best_first[0].kernels = &embq_avx512_kernels;
#endif
#if defined(EMBQ_HAS_AVX2)
  best_first[1].kernels = &embq_avx2_kernels;
#endif
#if defined(EMBQ_HAS_NEON)
  best_first[2].kernels = &embq_neon_kernels;
#endif
#if defined(__aarch64__)
  best_first[2].can_run = true;
#endif
  examine_x86(&best_first[1], &best_first[0]);
  const char *forced = getenv("EMBQ_CPU");
#if defined(EMBQ_EMULATES_AVX512) /* a test build, whose slow emulation runs only when asked for   \
                                   */
  best_first[0].can_run = best_first[1].can_run && forced && *forced;
#endif
  for (int index = 0; index < EMBQ_COUNT_OF(best_first); index++) {
    const candidate *next = &best_first[index];
    const bool is_usable = next->kernels && next->can_run;
    if (forced && *forced ? strcasecmp(forced, next->name) != 0 : !is_usable)
      continue;
    selected = is_usable ? next->kernels : NULL;
    (void)snprintf(refusal, sizeof refusal, "EMBQ_CPU is %s, which this %s lacks", next->name,
                   next->can_run ? "build of embq" : "CPU");
    return;
  }
  (void)snprintf(refusal, sizeof refusal,
                 "EMBQ_CPU is '%.64s'; choose scalar, avx2, avx512 or neon", forced);
}

embq_status embq_cpu_select_kernels(const embq_cpu_kernels **kernels) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, select_once);
  *kernels = selected;
  return selected ? EMBQ_OK : EMBQ_FAIL(EMBQ_ERROR_DEVICE, "%s", refusal);
}
