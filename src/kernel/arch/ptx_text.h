// An operand of inline PTX that is spliced in as text.
#pragma once

#ifdef __NVCC__
#define RIDGELINE_TEXT(text) "C"(text)
#else
#define RIDGELINE_TEXT(text) "n"(0)  // only nvcc splices strings; this lets other tools parse the file
#endif
