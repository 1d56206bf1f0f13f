/* Statuses, error messages and the library's version. */
#ifndef EMBQ_STATUS_H
#define EMBQ_STATUS_H

#define EMBQ_VERSION_MAJOR 0
#define EMBQ_VERSION_MINOR 2
#define EMBQ_VERSION_PATCH 0

#if defined(__GNUC__)
#define EMBQ_API __attribute__((visibility("default")))
#else
#define EMBQ_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum embq_status {
  EMBQ_OK = 0,
  EMBQ_ERROR_ARGUMENT = 1, /* a wrong call: a null pointer, a shape, a dtype, a buffer's device */
  EMBQ_ERROR_VALUE = 2,    /* a row that cannot be stored or sent: not finite, or too large */
  EMBQ_ERROR_INDEX = 3,    /* a lookup met a bad id, bad offsets or too many ids */
  EMBQ_ERROR_MEMORY = 4,   /* host or device memory ran out */
  EMBQ_ERROR_DEVICE = 5,   /* a device is absent or unusable, or a CUDA call failed */
  EMBQ_ERROR_IO = 6,       /* the system refused to read or write a file */
  EMBQ_ERROR_FILE = 7,     /* a file is damaged, or is not what it should be */
  EMBQ_ERROR_PEER = 8,     /* another rank has died or stalled, or the transport has failed */
  EMBQ_ERROR_CANCELLED = 9 /* the caller asked a long call to stop */
} embq_status;

/* The message of the calling thread's latest failure: one line, never NULL. It is valid until that
 * thread's next failure.
 * Lends; no wait; thread-safe. */
EMBQ_API const char *embq_last_error(void);

/* The loaded library's version, as "major.minor.patch". The text is static.
 * Lends; no wait; thread-safe. */
EMBQ_API const char *embq_version(void);

#ifdef __cplusplus
}
#endif
#endif
