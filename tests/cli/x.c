#include "tests/support/expect.h"
