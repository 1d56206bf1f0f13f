#include "host/file/json_limits.h"

#include "host/base/error.h"
#include "host/base/interrupt.h"
#include "host/base/sizes.h"

#include <inttypes.h>

typedef struct json_scan {
  int depth;
  struct {
    bool is_array;
    int32_t entries;
  } open[1 + EMBQ_MAX_JSON_DEPTH];
  int32_t containers;
  int32_t values;
  int32_t string_bytes; /* of the latest string */
  embq_json_keys outer_keys;
  bool is_metadata; /* that string has matched the key of safetensors' metadata so far */
  bool has_metadata;
  bool in_string;
  bool is_escaped;
} json_scan;

static embq_status refuse(const char *what, int limit) {
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is past the limit of %d %s", limit, what);
}

static embq_status count_value(json_scan *scan) {
  return ++scan->values > EMBQ_MAX_JSON_VALUES ? refuse("JSON values", EMBQ_MAX_JSON_VALUES)
                                               : EMBQ_OK;
}

static embq_status count_entry(json_scan *scan) {
  return ++scan->open[scan->depth].entries > EMBQ_MAX_JSON_ENTRIES
             ? refuse("tensors, tables or other entries in one list", EMBQ_MAX_JSON_ENTRIES)
             : EMBQ_OK;
}

static embq_status enter(json_scan *scan, bool is_array) {
  if (scan->open[scan->depth].is_array)
    EMBQ_TRY(count_entry(scan));
  if (scan->depth == EMBQ_MAX_JSON_DEPTH)
    return refuse("levels of nesting", EMBQ_MAX_JSON_DEPTH);
  if (++scan->containers > EMBQ_MAX_JSON_CONTAINERS)
    return refuse("JSON objects and arrays", EMBQ_MAX_JSON_CONTAINERS);
  scan->depth++;
  scan->open[scan->depth].is_array = is_array;
  scan->open[scan->depth].entries = 0;
  return count_value(scan);
}

static embq_status scan_piece(json_scan *scan, const char *text, int64_t bytes) {
  for (const char *at = text; at < text + bytes; at++) {
    if (*at == '\0')
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is not JSON: it is binary, or is UTF-16 text and must "
                                        "be saved as UTF-8");
    if (scan->in_string) {
      scan->in_string = scan->is_escaped || *at != '"';
      scan->is_escaped = !scan->is_escaped && *at == '\\';
      scan->is_metadata =
          scan->is_metadata && (scan->in_string ? *at : 0) == EMBQ_METADATA_KEY[scan->string_bytes];
      scan->string_bytes += scan->in_string;
    } else if (*at == '"') {
      scan->in_string = true;
      scan->string_bytes = 0;
      scan->is_metadata = scan->depth == 1;
    } else if (*at == ':' && scan->is_metadata && !scan->has_metadata) {
      scan->has_metadata = true; /* which is no tensor, and so is not counted */
    } else if (*at == ':') {
      if (scan->string_bytes > EMBQ_MAX_JSON_KEY_BYTES)
        return refuse("bytes in a name or key", EMBQ_MAX_JSON_KEY_BYTES);
      EMBQ_TRY(count_entry(scan));
      scan->outer_keys.count += scan->depth == 1;
      scan->outer_keys.bytes += scan->depth == 1 ? scan->string_bytes : 0;
    } else if (*at == ',') {
      EMBQ_TRY(count_value(scan));
    } else if (*at == '{' || *at == '[') {
      EMBQ_TRY(enter(scan, *at == '['));
    } else if (*at == '}' || *at == ']') {
      scan->depth -= scan->depth > 0;
    }
  }
  return EMBQ_OK;
}

embq_status embq_json_check_size(int64_t bytes) {
  if (bytes > EMBQ_MAX_JSON_BYTES)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it has %" PRId64 " bytes of JSON; the limit is %d", bytes,
                     EMBQ_MAX_JSON_BYTES);
  return EMBQ_OK;
}

embq_status embq_json_check_text(const char *text, int64_t bytes) {
  EMBQ_TRY(embq_json_check_size(bytes));
  return scan_piece(&(json_scan){0}, text, bytes);
}

embq_status embq_json_check_range(const embq_file *file, int64_t offset, int64_t bytes) {
  return embq_json_count_keys(file, offset, bytes, &(embq_json_keys){0});
}

embq_status embq_json_count_keys(const embq_file *file, int64_t offset, int64_t bytes,
                                 embq_json_keys *keys) {
  EMBQ_TRY(embq_json_check_size(bytes));
  json_scan scan = {.outer_keys = *keys};
  char piece[1 << 15];
  for (int64_t done = 0; done < bytes; done += (int64_t)sizeof piece) {
    const int64_t count = embq_min(sizeof piece, bytes - done);
    EMBQ_TRY(embq_file_read(file, offset + done, piece, count));
    EMBQ_TRY(scan_piece(&scan, piece, count));
    EMBQ_TRY(embq_check_interrupt());
  }
  *keys = scan.outer_keys;
  return EMBQ_OK;
}
