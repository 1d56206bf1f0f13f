/* Giving features that share bags different planes: see host/backend/resolve_job.h. */
#ifndef EMBQ_LOOKUP_PLANES_H
#define EMBQ_LOOKUP_PLANES_H

#include "embq/view.h"
#include "host/plan/messages.h"

/* Each feature has `sizes` bags from its first, or `samples` if that view is empty. It gives the
 * number of planes, and unless `planes` is NULL each feature's. */
int32_t embq_deal_planes(const embq_view *first_bags, const embq_view *sizes, int64_t samples,
                         uint16_t *planes);

#endif
