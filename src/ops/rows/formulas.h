// What each row op computes, on a card and on the host alike.
#pragma once

#include "ops/rows/formulas/elementwise.h"
#include "ops/rows/formulas/norms.h"
#include "ops/rows/formulas/rope.h"
#include "ops/rows/formulas/sums.h"
