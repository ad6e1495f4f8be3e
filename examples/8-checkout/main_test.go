package main

func Example() {
	main()
	// Output:
	// user 1: <nil>
	// user 2: <nil>
	// user 3: sold out
	// 2 orders, and 0 in stock
}
