#include "host/source/source_notes.h"

#include "host/cli/console.h"

#include <inttypes.h>

embq_status cli_open_source(embq_source *source, cli_aliases *aliases, const char *path) {
  EMBQ_TRY(embq_source_open(source, path));
  for (int64_t index = 0; index < source->warnings.count; index++)
    cli_say("warning: %s", source->warnings.lines[index]);
  return cli_aliases_read(aliases, source);
}

void cli_say_if_assembled(const embq_source *source, const embq_tensor *tensor) {
  const embq_assembly *assembly = embq_assembly_of(source, tensor);
  if (assembly->is_distributed)
    cli_say("assembled %s: %" PRId64 " x %" PRId64 ", from %" PRId64 " shard%s", tensor->name,
            tensor->rows, tensor->columns, assembly->shard_count,
            cli_plural(assembly->shard_count));
}

embq_status cli_refuse_source(const embq_source *source, const char *wanted) {
  const embq_tensor *only = source->tensors;
  if (source->count > 1)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has no %s", source->path, wanted);
  const bool has_integers = *only->dtype_name == 'I' || *only->dtype_name == 'U';
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "'%s' has no %s: its one tensor is %s, which is %" PRId64 "-D%s", source->path,
                   wanted, embq_tensor_to_text(only).text, only->rank,
                   has_integers ? " and holds integers" : "");
}
