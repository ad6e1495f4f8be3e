package main

func Example() {
	main()
	// Output:
	// cents in all: 4900
	// newest first, users [13 11 9]
	// newest first, users [7 5 3]
	// newest first, users [1]
}
