/* Measuring time. */
#ifndef EMBQ_BASE_CLOCK_H
#define EMBQ_BASE_CLOCK_H

/* Seconds from an arbitrary moment. They never run backwards. */
double embq_seconds(void);

/* Sorts the samples, of which there is at least one. */
double embq_median(double *samples, int count);

#endif
