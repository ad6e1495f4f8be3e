// Package reports holds only tests. They run reports, joins and exports on shards and on one database, and compare the results.
package reports
