#include "host/file/npy.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/file/file_kind.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { VERSION_AT = 6, LENGTH_AT = 8 };

/* Passes over spaces, and then over `word` if it is next. */
static bool take(char **at, const char *word) {
  *at += strspn(*at, " \t\r\n");
  const bool is_next = strncmp(*at, word, strlen(word)) == 0;
  *at += is_next ? strlen(word) : 0;
  return is_next;
}

/* Cuts a string out in place, or gives NULL. Python 2 may put a u before it. */
static const char *take_string(char **at) {
  (void)take(at, "u");
  char *end = take(at, "'") || take(at, "\"") ? strchr(*at, (*at)[-1]) : NULL;
  if (!end)
    return NULL;
  const char *text = *at;
  *end = '\0';
  *at = end + 1;
  return text;
}

static embq_status refuse_syntax(const char *at, const char *expected) {
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "its header is damaged: %s should stand before '%.20s'",
                   expected, at);
}

static embq_status read_dtype(char **at, embq_npy *array) {
  static const char *const names[][2] = {
      {"f2", "F16"}, {"f4", "F32"}, {"f8", "F64"}, {"i1", "I8"},  {"i2", "I16"}, {"i4", "I32"},
      {"i8", "I64"}, {"u1", "U8"},  {"u2", "U16"}, {"u4", "U32"}, {"u8", "U64"}, {"b1", "BOOL"}};
  if (take(at, "["))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it holds a structured array; save the table's field alone");
  const char *text = take_string(at);
  if (!text)
    return refuse_syntax(*at, "a dtype");
  array->is_big_endian = *text == '>';
  const char *code = text + (*text && strchr("<>=|", *text));
  for (int index = 0; index < EMBQ_COUNT_OF(names); index++) {
    array->tensor.dtype_name = names[index][1];
    if (strcmp(code, names[index][0]) == 0)
      return EMBQ_OK;
  }
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "its dtype is '%.40s'%s; save a float16, float32 or float64 array", text,
                   *code == 'O' ? ", which is pickled Python objects" : "");
}

static embq_status read_order(char **at, embq_npy *array) {
  array->is_column_major = take(at, "True");
  return array->is_column_major || take(at, "False") ? EMBQ_OK
                                                     : refuse_syntax(*at, "True or False");
}

static embq_status read_shape(char **at, embq_npy *array) {
  if (!take(at, "("))
    return refuse_syntax(*at, "a shape");
  array->shape = json_array();
  for (bool may_go_on = true; !take(at, ")"); may_go_on = take(at, ",")) {
    const char *start = *at;
    errno = 0;
    const int64_t extent = strtoll(start, at, 10);
    if (!may_go_on || !isdigit((unsigned char)*start) || errno)
      return refuse_syntax(start, "a possible size, or ')',");
    (void)take(at, "L"); /* Python 2's long integers */
    if (embq_json_length(array->shape) <= EMBQ_MAX_RANK)
      array->shape = embq_json_append(array->shape, json_integer(extent));
  }
  return array->shape ? EMBQ_OK : EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory on cpu for a shape");
}

static embq_status read_dict(char *at, embq_npy *array) {
  static const struct {
    const char *key;
    embq_status (*read)(char **at, embq_npy *array);
  } fields[] = {{"descr", read_dtype}, {"fortran_order", read_order}, {"shape", read_shape}};
  bool is_read[EMBQ_COUNT_OF(fields)] = {0};
  if (!take(&at, "{"))
    return refuse_syntax(at, "'{'");
  for (bool may_go_on = true; !take(&at, "}"); may_go_on = take(&at, ",")) {
    const char *key = may_go_on ? take_string(&at) : NULL;
    if (!key || !take(&at, ":"))
      return refuse_syntax(at, "a key and ':', or '}',");
    int field = 0;
    while (field < EMBQ_COUNT_OF(fields) && strcmp(key, fields[field].key) != 0)
      field++;
    if (field == EMBQ_COUNT_OF(fields) || is_read[field])
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "its header has the unknown or repeated key '%.40s'", key);
    is_read[field] = true;
    EMBQ_TRY(fields[field].read(&at, array));
  }
  for (int field = 0; field < EMBQ_COUNT_OF(fields); field++)
    if (!is_read[field])
      return EMBQ_FAIL(EMBQ_ERROR_FILE, "its header has no '%s'", fields[field].key);
  return EMBQ_OK;
}

static embq_status find_header(const embq_file *file, int64_t *start, int64_t *bytes) {
  uint8_t head[LENGTH_AT + sizeof(uint32_t)];
  if (file->bytes < (int64_t)sizeof head)
    return embq_refuse_cut_file(file, "the start of its header", sizeof head);
  EMBQ_TRY(embq_file_read(file, 0, head, sizeof head));
  if (head[VERSION_AT] < 1 || head[VERSION_AT] > 3 || head[VERSION_AT + 1] != 0)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it has .npy version %d.%d, and embq reads 1.0 to 3.0",
                     head[VERSION_AT], head[VERSION_AT + 1]);
  const size_t length_bytes = head[VERSION_AT] == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  *start = LENGTH_AT + (int64_t)length_bytes;
  *bytes = 0;
  memcpy(bytes, head + LENGTH_AT, length_bytes);
  if (*bytes > EMBQ_MAX_NPY_HEADER_BYTES)
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its header has %" PRId64 " bytes; the limit is %d", *bytes,
                     EMBQ_MAX_NPY_HEADER_BYTES);
  return *start + *bytes > file->bytes
             ? embq_refuse_cut_file(file, "its header", (uint64_t)(*start + *bytes))
             : EMBQ_OK;
}

embq_status embq_npy_read(const embq_file *file, embq_npy *array) {
  *array = (embq_npy){0};
  int64_t start = 0;
  int64_t bytes = 0;
  EMBQ_TRY(find_header(file, &start, &bytes));
  char *text;
  EMBQ_TRY_ALLOC(text, embq_alloc_array(bytes + 1, 1));
  embq_status status = embq_file_read(file, start, text, bytes);
  if (status == EMBQ_OK)
    status = read_dict(text, array);
  free(text);
  EMBQ_TRY(status);
  embq_tensor *tensor = &array->tensor;
  tensor->offset = start + bytes;
  embq_tensor_set_dtype(tensor, tensor->dtype_name);
  EMBQ_TRY(embq_tensor_set_shape(tensor, array->shape));
  if (!embq_tensor_size(tensor, &tensor->bytes))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "%s is larger than a file can be",
                     embq_tensor_to_text(tensor).text);
  if (tensor->bytes > file->bytes - tensor->offset)
    return embq_refuse_cut_file(file, "its array",
                                (uint64_t)tensor->offset + (uint64_t)tensor->bytes);
  return EMBQ_OK;
}
