/* Rows of bytes do not show their format or dim, so `export` notes them in the file's metadata, and
 * `prepack` holds the user to the note. */
#ifndef EMBQ_CLI_COMMANDS_ROW_NOTE_H
#define EMBQ_CLI_COMMANDS_ROW_NOTE_H

#include "embq/table.h"
#include "host/checkpoint/manifest/manifest.h"
#include "host/source/source.h"

/* Adds the note to `metadata` as embq_json_put would. */
json_t *cli_note_rows(json_t *metadata, const embq_stored_table *table, embq_layout layout);

/* Gives the dim noted for a tensor, or 0 if there is no note. It fails if the note gives another
 * layout or format. */
embq_status cli_read_row_note(const embq_source *source, const char *name, embq_layout layout,
                              embq_format format, int64_t *dim);

#endif
