/* A ledger of what the library takes from the system, which can also refuse it. The stress tests
 * link a copy of the library whose calls are renamed, by ledger_symbols.txt, to those in ledger.c.
 */
#ifndef EMBQ_TESTS_STRESS_LEDGER_H
#define EMBQ_TESTS_STRESS_LEDGER_H

#include <stdbool.h>
#include <stdint.h>

typedef enum resource {
  HOST_BLOCKS,
  MAPPINGS,
  OPEN_FILES,
  DEVICE_BLOCKS, /* pinned ones too */
  STREAMS_AND_EVENTS,
  RESOURCE_KINDS
} resource;

typedef struct ledger {
  int64_t held[RESOURCE_KINDS];
  int64_t requests;
} ledger;

ledger read_ledger(void);

/* Asserts that just as much is held as was then. */
void expect_holdings(const ledger *before);

/* Refuses the request after `successes` more, and if `lasting` all that follow it too. */
void start_refusing(int64_t successes, bool lasting);

/* Gives the function that was refused first, or NULL. */
const char *stop_refusing(void);

/* The requests of a thread that sets this are neither counted nor refused. */
extern _Thread_local bool is_spared;

/* For a text that the library hands over. */
void ledger_free(void *block);

#endif
