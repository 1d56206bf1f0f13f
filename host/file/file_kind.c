#include "host/file/file_kind.h"

#include "host/base/error.h"
#include "host/base/sizes.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { START_BYTES = 512, LENGTH_BYTES = 8 };

#define SPACES " \t\r\n"
#define AGAIN "copy or download it again"

typedef struct file_start {
  char bytes[START_BYTES + 1]; /* zeros follow a short file */
} file_start;

#define BEGINS(start, magic) (memcmp((start)->bytes, magic, sizeof(magic) - 1) == 0)
#define HOLDS(start, text) (memmem((start)->bytes, START_BYTES, text, sizeof(text) - 1) != NULL)

/* The name of a zip archive's first member tells who wrote it. */
static embq_file_kind identify_zip(const file_start *start) {
  enum { NAME_LENGTH_AT = 26, NAME_AT = 30, ENDING_BYTES = 4 };
  uint16_t length;
  memcpy(&length, start->bytes + NAME_LENGTH_AT, sizeof length);
  const char *ending = start->bytes + embq_min(NAME_AT + length, START_BYTES) - ENDING_BYTES;
  if (memcmp(ending, ".npy", ENDING_BYTES) == 0)
    return EMBQ_FILE_NPZ;
  return HOLDS(start, "data.pkl") || HOLDS(start, "/version") || HOLDS(start, "/data/")
             ? EMBQ_FILE_TORCH
             : EMBQ_FILE_ARCHIVE;
}

static embq_file_kind identify_pickle(const file_start *start) {
  if (HOLDS(start,
            "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")) /* torch.save's, before 1.6 */
    return EMBQ_FILE_TORCH;
  return HOLDS(start, "torch.distributed.checkpoint") ? EMBQ_FILE_DISTRIBUTED : EMBQ_FILE_PICKLE;
}

static bool is_number(const char *word, size_t length) {
  return strspn(word, "0123456789+-.,eE") >= length && strcspn(word, "0123456789") < length &&
         word[length - 1] != ',';
}

/* A word and then numbers, or word2vec's two counts. The start of a file may end within a number.
 */
static bool is_line_of_vectors(const char *line, bool is_first) {
  const bool has_count = is_number(line, embq_max(1, (int64_t)strcspn(line, SPACES)));
  int numbers = 0;
  bool has_fraction = false;
  for (const char *at = line + strcspn(line, SPACES); numbers < 3; numbers++) {
    at += strspn(at, " \t");
    const size_t length = strcspn(at, SPACES);
    if (length == 0)
      return numbers > 1 || (numbers == 1 && is_first && (has_count || has_fraction));
    if (!is_number(at, length))
      return false;
    has_fraction = memchr(at, '.', length);
    at += length;
  }
  return true;
}

/* Later lines count too, so that a fault in the first is reported as one. */
static bool has_vectors(const char *text, const file_start *start) {
  for (const char *line = text; *line; line += strspn(line, SPACES)) {
    if (is_line_of_vectors(line, line == text))
      return true;
    line += strcspn(line, "\r\n");
  }
  const char *rest = strrchr(start->bytes, ' '); /* of a line that fills the start */
  return rest && strlen(start->bytes) == START_BYTES && !strpbrk(text, "\r\n{<") &&
         is_line_of_vectors(text + (rest - text) / 2, false);
}

static embq_file_kind identify_by_magic(const file_start *start) {
  const char *text = start->bytes + (BEGINS(start, "\xef\xbb\xbf") ? 3 : 0);
  text += strspn(text, SPACES);
  if (BEGINS(start, "\x93NUMPY"))
    return EMBQ_FILE_NPY;
  if (strncmp(text, "version https://git-lfs", strlen("version https://git-lfs")) == 0)
    return EMBQ_FILE_LFS_POINTER;
  if (BEGINS(start, "PK\x03\x04"))
    return identify_zip(start);
  if (start->bytes[0] == '\x80' && start->bytes[1] >= 2 && start->bytes[1] <= 5)
    return identify_pickle(start);
  if (BEGINS(start, "\x1f\x8b") || BEGINS(start, "\x28\xb5\x2f\xfd") || BEGINS(start, "BZh") ||
      BEGINS(start, "\3757zXZ") || memcmp(start->bytes + 257, "ustar", strlen("ustar")) == 0)
    return EMBQ_FILE_ARCHIVE;
  if (is_line_of_vectors(text, true)) /* its first word may be anything */
    return EMBQ_FILE_WORD_VECTORS;
  if (BEGINS(start, "GGUF") || BEGINS(start, "\x89HDF"))
    return EMBQ_FILE_FOREIGN;
  if (BEGINS(start, "PAR1"))
    return EMBQ_FILE_PARQUET;
  if (BEGINS(start, "\xba\x16\x4f\x2f"))
    return EMBQ_FILE_FASTTEXT_MODEL;
  if (BEGINS(start, "\xff\xfe") || BEGINS(start, "\xfe\xff"))
    return EMBQ_FILE_WIDE_TEXT;
  if (strncasecmp(text, "<!doctype", strlen("<!doctype")) == 0 ||
      strncasecmp(text, "<html", strlen("<html")) == 0 || BEGINS(start, "<?xml"))
    return EMBQ_FILE_WEB_PAGE;
  if (*text == '{' && strlen(start->bytes) > LENGTH_BYTES)
    return EMBQ_FILE_JSON;
  return has_vectors(text, start) ? EMBQ_FILE_WORD_VECTORS : EMBQ_FILE_UNKNOWN;
}

embq_status embq_identify_file(const embq_file *file, embq_file_kind *kind) {
  static const file_start zeros;
  file_start start = {0};
  const char *header = start.bytes + LENGTH_BYTES;
  EMBQ_TRY(embq_file_read(file, 0, start.bytes, embq_min(file->bytes, LENGTH_BYTES + 1)));
  uint64_t length;
  memcpy(&length, start.bytes, sizeof length);
  if (*header != '{' || length > INT32_MAX)
    EMBQ_TRY(embq_file_read(file, 0, start.bytes, embq_min(file->bytes, START_BYTES)));
  /* A header's length can look like any short magic number, so a plausible one goes first. */
  const bool is_plausible = header[strspn(header, SPACES)] == '{' && length <= INT32_MAX;
  *kind = is_plausible ? EMBQ_FILE_SAFETENSORS : identify_by_magic(&start);
  if (*kind != EMBQ_FILE_NPY && *kind != EMBQ_FILE_WORD_VECTORS && file->bytes <= LENGTH_BYTES)
    *kind = EMBQ_FILE_TOO_SHORT;
  else if (*kind == EMBQ_FILE_UNKNOWN && *header == '{')
    *kind = EMBQ_FILE_SAFETENSORS;
  else if (memcmp(&start, &zeros, sizeof zeros) == 0)
    *kind = EMBQ_FILE_ZEROS;
  return EMBQ_OK;
}

const embq_python_kind *embq_python_kind_of(embq_file_kind kind) {
  static const embq_python_kind kinds[] = {
      [EMBQ_FILE_NPZ] = {"npz", "an .npz archive", NULL},
      [EMBQ_FILE_TORCH] = {"torch", "a torch.save file", "torch"},
      [EMBQ_FILE_DISTRIBUTED] = {"distributed", "a native distributed checkpoint", "torch"},
      [EMBQ_FILE_PARQUET] = {"parquet", "a Parquet file", "pyarrow"},
      [EMBQ_FILE_WORD_VECTORS] = {"vectors", "a file of GloVe, fastText or word2vec vectors",
                                  NULL}};
  return (int)kind < EMBQ_COUNT_OF(kinds) && kinds[kind].name ? &kinds[kind] : NULL;
}

embq_status embq_refuse_file(embq_file_kind kind, const char *wanted) {
  static const char *const explanations[] = {
      [EMBQ_FILE_UNKNOWN] = ", nor any kind of file that embq knows",
      [EMBQ_FILE_SAFETENSORS] = " but a safetensors file",
      [EMBQ_FILE_NPY] = " but a NumPy array; save it with safetensors.numpy.save_file",
      [EMBQ_FILE_TOO_SHORT] = ": it is empty or cut short, with too few bytes for a header; " AGAIN,
      [EMBQ_FILE_ZEROS] = ": it begins with zeros, as an unfinished download does; " AGAIN,
      [EMBQ_FILE_LFS_POINTER] = " but a Git LFS pointer; fetch the real file with `git lfs pull`",
      [EMBQ_FILE_FASTTEXT_MODEL] =
          " but a whole fastText model, which computes a word's vector from "
          "its parts; give the model's .vec file",
      [EMBQ_FILE_WIDE_TEXT] = " but UTF-16 text, from line 1 on; save it as UTF-8",
      [EMBQ_FILE_PICKLE] = " but a Python pickle, which embq never runs; save its arrays with "
                           "numpy.save or torch.save",
      [EMBQ_FILE_ARCHIVE] = " but a zip, tar or compressed archive; unpack it first",
      [EMBQ_FILE_FOREIGN] = " but a GGUF or HDF5 file; save its tables as safetensors",
      [EMBQ_FILE_WEB_PAGE] = " but a web page, as a failed download leaves; check its address and "
                             "your access",
      [EMBQ_FILE_JSON] = " but JSON; for a model's index or a checkpoint's manifest, give its "
                         "folder"};
  if (embq_python_kind_of(kind))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is not %s but %s", wanted,
                     embq_python_kind_of(kind)->description);
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is not %s%s", wanted, explanations[kind]);
}

embq_status embq_refuse_cut_file(const embq_file *file, const char *what, uint64_t end) {
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "the file is cut short: %s ends at byte %" PRIu64 ", and it has %" PRId64
                   "; " AGAIN,
                   what, end, file->bytes);
}
