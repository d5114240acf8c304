// Everything in Ridgeline's C++ API. Plain C++20: no CUDA or PyTorch header is needed.
#pragma once

#include "ridgeline/attention.h"
#include "ridgeline/attention_decode.h"
#include "ridgeline/context.h"
#include "ridgeline/cross_entropy.h"
#include "ridgeline/dtype.h"
#include "ridgeline/error.h"
#include "ridgeline/fp8.h"
#include "ridgeline/grouped_matmul.h"
#include "ridgeline/linear.h"
#include "ridgeline/matmul.h"
#include "ridgeline/moe.h"
#include "ridgeline/moe_parallel.h"
#include "ridgeline/mxfp4.h"
#include "ridgeline/rows.h"
#include "ridgeline/tensor.h"
#include "ridgeline/version.h"
