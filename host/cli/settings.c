/* Reading options' values. */
#include "host/base/memory.h"
#include "host/base/text.h"
#include "host/cli/command.h"
#include "host/cli/console.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *cli_get(const cli_call *call, const char *name) {
  for (int index = 0; index < call->setting_count; index++)
    if (strcmp(call->settings[index].option->name, name) == 0)
      return call->settings[index].value;
  return NULL;
}

embq_status cli_get_choice(cli_call *call, const char *name, const char *const *choices,
                           int *choice) {
  const char *text = cli_get(call, name);
  if (!text)
    return EMBQ_OK;
  EMBQ_TRY_AS(cli_misuse(call, embq_parse_choice(text, choices, choice)), "%s", name);
  return EMBQ_OK;
}

embq_status cli_get_integer(cli_call *call, const char *name, int64_t least, int64_t most,
                            int64_t *value) {
  const char *text = cli_get(call, name);
  if (text && (!embq_parse_int64(text, value) || *value < least || *value > most))
    return CLI_FAIL_USAGE(call, "%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                          name, least, most, text);
  return EMBQ_OK;
}

embq_status cli_get_format(cli_call *call, embq_format *format) {
  const char *text = cli_get(call, "--format");
  return text ? cli_misuse(call, embq_format_parse(text, format)) : EMBQ_OK;
}

embq_status cli_read_list(cli_call *call, const char *given, cli_item_parser *parse, void *items,
                          int64_t *count) {
  char *text;
  EMBQ_TRY_ALLOC(text, embq_copy_text(given));
  embq_status status = EMBQ_OK;
  *count = 0;
  for (char *rest = text; rest && status == EMBQ_OK;)
    status = cli_misuse(call, parse(strsep(&rest, ","), items, (*count)++));
  free(text);
  return status;
}

static embq_status parse_format(const char *word, void *formats, int64_t index) {
  return embq_format_parse(word, (embq_format *)formats + index);
}

embq_status cli_get_formats(cli_call *call, embq_format **formats, int64_t *count) {
  const char *given = cli_get(call, "--formats");
  if (!given)
    return EMBQ_OK;
  EMBQ_TRY_ALLOC(*formats, embq_alloc_array((int64_t)strlen(given) + 1, sizeof **formats));
  return cli_read_list(call, given, parse_format, *formats, count);
}

const char *const cli_method_names[] = {
    [EMBQ_METHOD_MINMAX] = "minmax", [EMBQ_METHOD_MSE] = "mse", NULL};

embq_status cli_get_method(cli_call *call, embq_method *method) {
  int choice = (int)*method;
  EMBQ_TRY(cli_get_choice(call, "--method", cli_method_names, &choice));
  *method = (embq_method)choice;
  return EMBQ_OK;
}

embq_status cli_get_size(cli_call *call, const char *name, int64_t *bytes) {
  const char *text = cli_get(call, name);
  if (text && !embq_parse_size(text, bytes))
    return CLI_FAIL_USAGE(call, "%s takes a size such as 80G, 80GB or 1.5GiB, not '%s'", name,
                          text);
  return EMBQ_OK;
}

embq_status cli_get_fill(cli_call *call, embq_fill *fill) {
  static const char *const fills[] = {[EMBQ_FILL_ZERO] = "zero", [EMBQ_FILL_MEAN] = "mean", NULL};
  int choice = (int)*fill;
  EMBQ_TRY(cli_get_choice(call, "--fill", fills, &choice));
  *fill = (embq_fill)choice;
  return EMBQ_OK;
}

embq_status cli_get_shard_kind(cli_call *call, embq_shard_kind *kind) {
  static const char *const names[] = {"auto", "row", "column", "table", "replicate", NULL};
  static const embq_shard_kind kinds[] = {EMBQ_SHARD_ROW, EMBQ_SHARD_ROW, EMBQ_SHARD_COLUMN,
                                          EMBQ_SHARD_TABLE, EMBQ_SHARD_TABLE};
  int choice = 0;
  EMBQ_TRY(cli_get_choice(call, "--shard", names, &choice));
  *kind = kinds[choice];
  return EMBQ_OK;
}

uint64_t cli_get_save_flags(const cli_call *call) {
  return cli_get(call, "--discard-stored-rows") ? EMBQ_SAVE_DISCARD_STORED_ROWS : 0;
}

embq_status cli_get_row_align(cli_call *call, bool tbe, int64_t *alignment) {
  static const char *const names[] = {"1", "16", NULL};
  int choice = -1;
  EMBQ_TRY(cli_get_choice(call, "--row-align", names, &choice));
  *alignment = choice < 0 ? 0 : choice == 0 ? 1 : 16;
  if (*alignment > 1 && !tbe)
    return CLI_FAIL_USAGE(call, "--row-align 16 is only for the tbe layout");
  return EMBQ_OK;
}

/* A GPU that `auto` passes over would otherwise go unnoticed. */
static void warn_of_unusable_gpus(void) {
  int32_t count;
  if (embq_cuda_device_count(&count) != EMBQ_OK ||
      (count > 0 && embq_device_check(embq_cuda(0)) != EMBQ_OK))
    cli_say("warning: using the CPU, because %s", embq_last_error());
}

embq_status cli_get_device(cli_call *call, embq_device *device) {
  const char *text = cli_get(call, "--device");
  const bool is_auto = !text || strcasecmp(text, "auto") == 0;
  const bool maps = cli_get(call, "--map");
  EMBQ_TRY(cli_misuse(call, embq_device_parse(!is_auto ? text : maps ? "cpu" : "auto", device)));
  if (device->kind == EMBQ_DEVICE_CPU && is_auto && !maps)
    warn_of_unusable_gpus();
  if (maps && device->kind != EMBQ_DEVICE_CPU)
    return CLI_FAIL_USAGE(call, "--map is only for the cpu");
  return embq_device_check(*device);
}

static embq_status parse_device(const char *word, void *devices, int64_t index) {
  return embq_device_parse(word, (embq_device *)devices + index);
}

embq_status cli_get_devices(cli_call *call, embq_device **devices, int32_t *count) {
  const char *given = cli_get(call, "--devices");
  EMBQ_TRY_ALLOC(*devices, embq_alloc_array((int64_t)strlen(given) + 1, sizeof **devices));
  int64_t listed;
  EMBQ_TRY(cli_read_list(call, given, parse_device, *devices, &listed));
  *count = (int32_t)listed;
  return EMBQ_OK;
}

embq_status cli_use_device(cli_call *call, embq_device *device) {
  EMBQ_TRY(cli_get_device(call, device));
  return cli_get(call, "--bind") ? embq_bind_thread(*device) : EMBQ_OK;
}
