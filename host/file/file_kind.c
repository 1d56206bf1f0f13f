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
  if (BEGINS(start, "GGUF") || BEGINS(start, "\x89HDF") || BEGINS(start, "PAR1"))
    return EMBQ_FILE_FOREIGN;
  if (strncasecmp(text, "<!doctype", strlen("<!doctype")) == 0 ||
      strncasecmp(text, "<html", strlen("<html")) == 0 || BEGINS(start, "<?xml"))
    return EMBQ_FILE_WEB_PAGE;
  return *text == '{' && strlen(start->bytes) > LENGTH_BYTES ? EMBQ_FILE_JSON : EMBQ_FILE_UNKNOWN;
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
  if (*kind != EMBQ_FILE_NPY && file->bytes <= LENGTH_BYTES)
    *kind = EMBQ_FILE_TOO_SHORT;
  else if (*kind == EMBQ_FILE_UNKNOWN && *header == '{')
    *kind = EMBQ_FILE_SAFETENSORS;
  else if (memcmp(&start, &zeros, sizeof zeros) == 0)
    *kind = EMBQ_FILE_ZEROS;
  return EMBQ_OK;
}

embq_status embq_refuse_file(embq_file_kind kind, const char *wanted) {
  static const char *const explanations[] = {
      [EMBQ_FILE_UNKNOWN] = ", nor any kind of file that embq knows",
      [EMBQ_FILE_SAFETENSORS] = " but a safetensors file",
      [EMBQ_FILE_NPY] = " but a NumPy array; save it with safetensors.numpy.save_file",
      [EMBQ_FILE_TOO_SHORT] = ": it is empty or cut short, with too few bytes for a header; " AGAIN,
      [EMBQ_FILE_ZEROS] = ": it begins with zeros, as an unfinished download does; " AGAIN,
      [EMBQ_FILE_LFS_POINTER] = " but a Git LFS pointer; fetch the real file with `git lfs pull`",
      [EMBQ_FILE_NPZ] = " but an .npz archive; `unzip` it, and give an .npy file from it or "
                        "their folder",
      [EMBQ_FILE_TORCH] = " but a torch.save file; " EMBQ_CONVERT_ADVICE,
      [EMBQ_FILE_DISTRIBUTED] = " but part of a native distributed checkpoint; with its folder as "
                                "SRC, " EMBQ_CONVERT_ADVICE,
      [EMBQ_FILE_PICKLE] = " but a Python pickle, which embq never runs; save its arrays with "
                           "numpy.save, or if torch.save wrote it, " EMBQ_CONVERT_ADVICE,
      [EMBQ_FILE_ARCHIVE] = " but a zip, tar or compressed archive; unpack it first, or if "
                            "torch.save wrote it, " EMBQ_CONVERT_ADVICE,
      [EMBQ_FILE_FOREIGN] = " but a GGUF, HDF5 or Parquet file; save its tables as safetensors",
      [EMBQ_FILE_WEB_PAGE] = " but a web page, as a failed download leaves; check its address and "
                             "your access",
      [EMBQ_FILE_JSON] = " but JSON; for a model's index or a checkpoint's manifest, give its "
                         "folder"};
  return EMBQ_FAIL(EMBQ_ERROR_FILE, "it is not %s%s", wanted, explanations[kind]);
}

embq_status embq_refuse_cut_file(const embq_file *file, const char *what, uint64_t end) {
  return EMBQ_FAIL(EMBQ_ERROR_FILE,
                   "the file is cut short: %s ends at byte %" PRIu64 ", and it has %" PRId64
                   "; " AGAIN,
                   what, end, file->bytes);
}
