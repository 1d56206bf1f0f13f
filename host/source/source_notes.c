#include "host/source/source_notes.h"

#include "host/base/text.h"

#include <inttypes.h>

void embq_note_warnings(const embq_tracker *tracker, const embq_source *source) {
  for (int64_t index = 0; index < source->warnings.count; index++)
    embq_tracker_note(tracker, "warning: %s", source->warnings.lines[index]);
}

void embq_note_if_assembled(const embq_tracker *tracker, const embq_source *source,
                            const embq_tensor *tensor) {
  const embq_assembly *assembly = embq_assembly_of(source, tensor);
  if (assembly->is_distributed)
    embq_tracker_note(tracker, "assembled %s: %" PRId64 " x %" PRId64 ", from %" PRId64 " shard%s",
                      tensor->name, tensor->rows, tensor->columns, assembly->shard_count,
                      embq_plural(assembly->shard_count));
}

embq_status embq_refuse_source(const embq_source *source, const char *wanted) {
  const embq_tensor *only = source->tensors;
  if (source->count > 1)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has no %s", source->path, wanted);
  const bool has_integers = *only->dtype_name == 'I' || *only->dtype_name == 'U';
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "'%s' has no %s: its one tensor is %s, which is %" PRId64 "-D%s", source->path,
                   wanted, embq_tensor_to_text(only).text, only->rank,
                   has_integers ? " and holds integers" : "");
}
