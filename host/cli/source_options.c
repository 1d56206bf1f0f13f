#include "host/cli/source_options.h"

#include "host/base/memory.h"
#include "host/base/text.h"

#include <stdlib.h>
#include <string.h>

/* With no source it only checks the text, which it cuts up. */
static embq_status expect(embq_source *source, char *text) {
  char *shape = strrchr(text, '=');
  char *cross = shape ? strpbrk(shape, "xX") : NULL;
  int64_t rows;
  int64_t dim;
  if (cross)
    *shape = *cross = '\0';
  if (!cross || !embq_parse_int64(shape + 1, &rows) || !embq_parse_int64(cross + 1, &dim) ||
      rows < 0 || dim < 1)
    return EMBQ_FAIL_ARGUMENT("it must be a name and a shape, such as users=1000x64");
  return source ? embq_source_expect_shape(source, text, rows, dim) : EMBQ_OK;
}

static embq_status expect_all(embq_source *source, const cli_call *call) {
  for (const cli_setting *setting = call->settings; setting < call->settings + call->setting_count;
       setting++) {
    if (strcmp(setting->option->name, "--expect") != 0)
      continue;
    char *text;
    EMBQ_TRY_ALLOC(text, embq_copy_text(setting->value));
    const embq_status status = expect(source, text);
    free(text);
    EMBQ_TRY_AS(status, "--expect %s", setting->value);
  }
  return EMBQ_OK;
}

embq_status cli_source_open(cli_source *opened, cli_call *call) {
  int64_t ranks = 0;
  EMBQ_TRY(cli_get_integer(call, "--ranks", 1, INT32_MAX, &ranks));
  EMBQ_TRY(cli_misuse(call, expect_all(NULL, call)));
  const char *python = getenv("EMBQ_PYTHON");
  const char *kind = NULL;
  EMBQ_TRY(python && *python ? embq_source_open_or_identify(&opened->source, call->operand, &kind)
                             : embq_source_open(&opened->source, call->operand));
  if (kind)
    EMBQ_TRY(cli_python_source(&opened->source, &opened->python, python, call->operand, kind));
  if (ranks)
    EMBQ_TRY_AS(embq_source_expect_ranks(opened->source, (int32_t)ranks), "--ranks %d", (int)ranks);
  return expect_all(opened->source, call);
}

void cli_source_close(cli_source *opened) {
  embq_source_free(opened->source);
  cli_python_reader_stop(&opened->python);
  opened->source = NULL;
}
