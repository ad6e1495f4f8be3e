// Package costs counts what calls cost on the socket, on real MySQL, beside plain GORM on one database.
package costs
