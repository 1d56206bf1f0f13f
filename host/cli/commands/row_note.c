#include "host/cli/commands/row_note.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define KEY_PREFIX "embq.rows."

typedef struct note_head {
  char text[32];
} note_head;

/* A note is this and the dim, such as "packed int4 dim 33". */
static note_head describe(embq_layout layout, embq_format format) {
  note_head head;
  (void)snprintf(head.text, sizeof head.text, "%s %s dim ",
                 layout == EMBQ_LAYOUT_PACKED ? "packed"
                 : layout == EMBQ_LAYOUT_TBE  ? "tbe"
                                              : "codes",
                 embq_format_name(format));
  return head;
}

json_t *cli_note_rows(json_t *metadata, const embq_stored_table *table, embq_layout layout) {
  char *key = embq_join_text(KEY_PREFIX, table->name);
  metadata = embq_json_put(
      metadata, key, json_sprintf("%s%" PRId64, describe(layout, table->format).text, table->dim));
  free(key);
  return metadata;
}

embq_status cli_read_row_note(const embq_source *source, const char *name, embq_layout layout,
                              embq_format format, int64_t *dim) {
  char *key;
  EMBQ_TRY_ALLOC(key, embq_join_text(KEY_PREFIX, name));
  const char *note = embq_source_metadata(source, key);
  free(key);
  *dim = 0;
  const note_head head = describe(layout, format);
  const size_t length = strlen(head.text);
  if (note && (strncmp(note, head.text, length) != 0 || !embq_parse_int64(note + length, dim)))
    return EMBQ_FAIL(EMBQ_ERROR_FILE,
                     "it was exported as '%s', which --from, --format or --table contradicts",
                     note);
  return EMBQ_OK;
}
