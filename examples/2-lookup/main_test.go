package main

func Example() {
	main()
	// Output:
	// orderno: invalid number: "2.13633E+18" has a character other than 0-9; give the decimal digits alone
	// user 42, in table orders on db2
}
