#pragma once

#include "upfuse/benchmark.h"
#include "upfuse/bundle.h"
#include "upfuse/checkpoint.h"
#include "upfuse/device.h"
#include "upfuse/environment.h"
#include "upfuse/files.h"
#include "upfuse/onnx.h"
#include "upfuse/pipeline.h"
#include "upfuse/program.h"
#include "upfuse/spec.h"
#include "upfuse/spec_builder.h"
#include "upfuse/weight_watch.h"
