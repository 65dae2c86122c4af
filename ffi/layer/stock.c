#include "stock.h"

struct stock stock;
