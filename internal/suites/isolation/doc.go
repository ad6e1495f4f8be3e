// Package isolation tests concurrent transactions, hung databases and failovers on real servers.
package isolation
