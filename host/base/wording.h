/* Advice in the words of the interface that the user called. */
#ifndef EMBQ_BASE_WORDING_H
#define EMBQ_BASE_WORDING_H

/* Gives the one that embq_set_wording chose. */
const char *embq_worded(const char *for_c, const char *for_command, const char *for_python);

#endif
