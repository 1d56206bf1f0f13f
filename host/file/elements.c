#include "host/file/elements.h"

#include "host/format/floats.h"

#include <math.h>

static float decode_fp8(embq_element_kind kind, uint8_t code) {
  if (kind == EMBQ_ELEMENT_E8M0)
    return code == 0xff ? NAN : ldexpf(1, code - 127);
  const bool has_one_zero = kind == EMBQ_ELEMENT_E4M3FNUZ || kind == EMBQ_ELEMENT_E5M2FNUZ;
  const int fraction_bits = kind == EMBQ_ELEMENT_E4M3 || kind == EMBQ_ELEMENT_E4M3FNUZ ? 3 : 2;
  const int bias = (1 << (6 - fraction_bits)) - 1 + has_one_zero;
  const int exponent = (code & 0x7f) >> fraction_bits;
  const int fraction = code & ((1 << fraction_bits) - 1);
  float size = ldexpf((float)(fraction + (exponent ? 1 << fraction_bits : 0)),
                      (exponent ? exponent : 1) - bias - fraction_bits);
  if (kind == EMBQ_ELEMENT_E5M2 && exponent == 0x1f)
    size = fraction ? NAN : INFINITY;
  if ((kind == EMBQ_ELEMENT_E4M3 && (code & 0x7f) == 0x7f) || (has_one_zero && code == 0x80))
    size = NAN;
  return code & 0x80 ? -size : size;
}

static void widen_fp8(embq_element_kind kind, uint8_t *elements, int64_t count) {
  float values[256];
  const bool uses_table = count > 256;
  for (int code = 0; uses_table && code < 256; code++)
    values[code] = decode_fp8(kind, (uint8_t)code);
  while (count-- > 0) {
    const float value = uses_table ? values[elements[count]] : decode_fp8(kind, elements[count]);
    memcpy(elements + count * (int64_t)sizeof value, &value, sizeof value);
  }
}

static int64_t narrow_f64(uint8_t *elements, int64_t count) {
  for (int64_t index = 0; index < count; index++) {
    double wide;
    memcpy(&wide, elements + index * (int64_t)sizeof wide, sizeof wide);
    const float narrow = (float)wide;
    if (isinf(narrow) && !isinf(wide)) {
      memcpy(elements, &wide, sizeof wide);
      return index;
    }
    memcpy(elements + index * (int64_t)sizeof narrow, &narrow, sizeof narrow);
  }
  return -1;
}

int64_t embq_elements_to_f32(const embq_tensor *tensor, void *elements, int64_t count) {
  if (tensor->element_bytes == sizeof(double))
    return narrow_f64(elements, count);
  if (tensor->element_bytes == 1)
    widen_fp8(tensor->kind, elements, count);
  while (tensor->element_bytes == 2 && count-- > 0) {
    const float value = embq_load_float(elements, count, tensor->dtype);
    memcpy((uint8_t *)elements + count * (int64_t)sizeof value, &value, sizeof value);
  }
  return -1;
}

int64_t embq_elements_to_i64(const embq_tensor *tensor, void *elements, int64_t count) {
  const int64_t bytes = tensor->element_bytes;
  const uint64_t sign = tensor->kind == EMBQ_ELEMENT_SIGNED ? UINT64_C(1) << (8 * bytes - 1) : 0;
  int64_t too_large = -1;
  uint64_t *wide = elements;
  while (count-- > 0) {
    uint64_t bits = 0;
    memcpy(&bits, (uint8_t *)elements + count * bytes, (size_t)bytes);
    wide[count] = (bits ^ sign) - sign;
    too_large = !sign && bits > INT64_MAX ? count : too_large;
  }
  if (too_large > 0)
    *wide = wide[too_large];
  return too_large;
}
