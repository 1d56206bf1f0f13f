#include "host/source/source_notes.h"

#include "host/base/text.h"
#include "host/base/wording.h"
#include "host/checkpoint/manifest/manifest.h"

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

void embq_warn_if_unconfirmed(const embq_tracker *tracker, const embq_source *source,
                              const bool *used) {
  for (int64_t index = 0; source->rank_count && !source->has_all_ranks && index < source->count;
       index++) {
    const embq_assembly *assembly = &source->assemblies[index];
    if (!assembly->is_distributed || assembly->is_confirmed || source->tensors[index].rank != 2 ||
        embq_given_as(source, &source->tensors[index]).is_companion || (used && !used[index]))
      continue;
    embq_tracker_note(tracker,
                      "warning: '%s' has the files of %" PRId64
                      " rank%s, which do not show whether "
                      "a last one is missing; make sure with %s",
                      source->path, source->rank_count, embq_plural(source->rank_count),
                      embq_worded("embq_source_expect_ranks or embq_source_expect_shape",
                                  "--ranks N or --expect NAME=ROWSxDIM",
                                  "ranks=N or expect={NAME: (rows, dim)}"));
    return;
  }
}

const char *embq_why_no_table(const embq_tensor *tensor) {
  const bool is_named_so = strcasestr(tensor->name, "emb");
  if (tensor->rank == 3 && embq_tensor_has_floats(tensor) &&
      (is_named_so || !strchr(tensor->name, '.')))
    return "it has three axes, and a table has two";
  if (tensor->rank != 2 || tensor->rows < 2 || tensor->columns < 2 ||
      embq_tensor_has_floats(tensor) || strcmp(tensor->dtype_name, "BOOL") == 0)
    return NULL;
  if (!embq_tensor_has_integers(tensor))
    return "embq does not read that dtype; save it as floats";
  return embq_worded("it holds integers; if they are quantized rows, use embq_table_prepack",
                     "it holds integers; if they are quantized rows, use 'embq prepack'",
                     "it holds integers; if they are quantized rows, use embq.prepack or "
                     "Table.from_packed");
}

embq_status embq_check_one_meaning(const embq_source *source) {
  if (!source->rival)
    return EMBQ_OK;
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "'%s' holds both a model, '%s', and an embq checkpoint, '" EMBQ_MANIFEST_NAME
                   "'; give the path of the one that you mean, or if the model has several "
                   "files, move them to a folder of their own",
                   source->path, embq_path_name(source->rival));
}

embq_status embq_refuse_source(const embq_source *source, const char *wanted) {
  const embq_tensor *only = source->tensors;
  if (source->count > 1)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "'%s' has no %s", source->path, wanted);
  const bool has_integers = embq_tensor_has_integers(only);
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "'%s' has no %s: its one tensor is %s, which is %" PRId64 "-D%s", source->path,
                   wanted, embq_tensor_to_text(only).text, only->rank,
                   has_integers ? " and holds integers" : "");
}
