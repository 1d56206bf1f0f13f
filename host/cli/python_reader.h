/* Reading a source through a Python process: see host/python/embq/_sources/serving.py. */
#ifndef EMBQ_CLI_PYTHON_READER_H
#define EMBQ_CLI_PYTHON_READER_H

#include "embq/source.h"
#include "host/base/error.h"

#include <sys/types.h>

/* A zeroed one is stopped. */
typedef struct cli_python_reader {
  pid_t process;
  int socket;
  const embq_source *source;
  embq_saved_error failure;
} cli_python_reader;

/* `kind` is from embq_source_open_or_identify. The reader outlives the source, and the caller stops
 * it also after a failure. */
embq_status cli_python_source(embq_source **source, cli_python_reader *reader, const char *python,
                              const char *path, const char *kind);

void cli_python_reader_stop(cli_python_reader *reader);

#endif
