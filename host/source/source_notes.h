/* What the commands say of a source. */
#ifndef EMBQ_SOURCE_SOURCE_NOTES_H
#define EMBQ_SOURCE_SOURCE_NOTES_H

#include "host/source/aliases.h"

/* Prints its warnings. The caller closes and frees both, also after a failure. */
embq_status cli_open_source(embq_source *source, cli_aliases *aliases, const char *path);

/* The user is the only one who can tell that a last shard is missing. */
void cli_say_if_assembled(const embq_source *source, const embq_tensor *tensor);

/* Fails, since it has nothing that is `wanted`, such as "2-D float tensor". */
embq_status cli_refuse_source(const embq_source *source, const char *wanted);

#endif
