/* A file that replaces its path all at once, or not at all. */
#ifndef EMBQ_IO_OUTPUT_H
#define EMBQ_IO_OUTPUT_H

#include "host/io/file.h"

typedef struct embq_fresh_name {
  char text[40];
} embq_fresh_name;

/* "embq-", 16 random hex digits, and a suffix such as ".partial". */
embq_status embq_make_fresh_name(const char *suffix, embq_fresh_name *name);
bool embq_is_fresh_name(const char *name, const char *suffix);

#define EMBQ_PARTIAL_SUFFIX ".partial"

/* A zeroed one is closed. */
typedef struct embq_output {
  embq_file file; /* a temporary one beside the target; write to it */
  char *target;
  char *folder;
  bool replaced; /* even a commit that failed may have got this far */
} embq_output;

/* A file at `path` lends its permissions. A link there is replaced, not written through: it may
 * lead into a cache that others share. */
embq_status embq_output_open(embq_output *output, const char *path);

/* Syncs the file and moves it to its path. */
embq_status embq_output_commit(embq_output *output);

/* Deletes the file unless it was committed. Call it even if opening failed. */
void embq_output_close(embq_output *output);

#endif
