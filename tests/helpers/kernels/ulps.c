// Measures a math function's error in ulps, against the C library's in long double.
#include <float.h>
#include <math.h>

static long double rsqrtl(long double x) { return 1 / sqrtl(x); }

#define UNARY(name) \
  long double exact_##name(long double x, long double y) { return name##l(x); }
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(cos) UNARY(cosh)
UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log10) UNARY(log1p) UNARY(log2)
UNARY(rsqrt) UNARY(sin) UNARY(sinh) UNARY(tan) UNARY(tanh)
long double exact_atan2(long double x, long double y) { return atan2l(x, y); }
long double exact_powf(long double x, long double y) { return powl(x, y); }

// A wrong NaN, infinity or sign of zero is infinitely wrong. XLA has the CPU flush subnormal results to zero.
void measure(long double (*exact)(long double, long double), int is_single, long count, const double *x,
             const double *y, const double *got, double *ulps) {
  int digits = is_single ? FLT_MANT_DIG : DBL_MANT_DIG;
  long double least = is_single ? FLT_MIN : DBL_MIN;
  for (long i = 0; i < count; i++) {
    long double wanted = exact(x[i], y[i]);
    double rounded = is_single ? (float)wanted : (double)wanted;
    if (isnan(wanted) || isnan(got[i]))
      ulps[i] = isnan(wanted) && isnan(got[i]) ? 0 : INFINITY;
    else if (!signbit(wanted) != !signbit(got[i]))
      ulps[i] = INFINITY;
    else if (isinf(rounded) || wanted == 0)
      ulps[i] = got[i] == rounded ? 0 : INFINITY;
    else if (fabsl(wanted) < least)
      ulps[i] = fabs(got[i]) <= least ? 0 : INFINITY;
    else
      ulps[i] = fabsl(got[i] - wanted) / ldexpl(1, ilogbl(wanted) + 1 - digits);
  }
}
